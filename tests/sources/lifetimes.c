// Ways for a profiled program to end. Whatever it leaves running prints its process id first.
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>
#include <sys/wait.h>

__attribute__((noinline)) void work(void) {
    clock_t start = clock();
    while (clock() - start < CLOCKS_PER_SEC / 10)
        for (volatile int i = 0; i < 1000000; i++) {}
}

static void linger(int detach) {
    int ready[2];
    char byte;
    if (pipe(ready)) abort();
    if (!fork()) {
        if (detach && (setsid(), fork())) _exit(0);
        printf("%d\n", getpid()), fflush(stdout), close(ready[1]);
        sleep(60), _exit(0);
    }
    close(ready[1]);
    if (read(ready[0], &byte, 1)) abort();
}

int main(int argc, char **argv) {
    const char *way = argv[1];
    if (!strcmp(way, "at-once")) return puts("out"), fputs("err\n", stderr), 7;
    if (!strcmp(way, "crash")) work(), puts("out"), fflush(stdout), raise(SIGSEGV);
    if (!strcmp(way, "fork") && fork()) return wait(0), 0;
    if (!strcmp(way, "exec")) execl(argv[2], argv[2], "work", NULL);
    if (!strcmp(way, "daemon")) return linger(1), 0;
    if (!strcmp(way, "flood")) for (int i = 0; i < 1 << 21; i++) puts("fifteen letters");
    if (!strcmp(way, "hang")) linger(1), work(), fputs("ready\n", stderr), sleep(60);
    if (!strcmp(way, "deaf")) signal(SIGINT, SIG_IGN), linger(1), work(), fputs("ready\n", stderr), sleep(60);
    work();
}
