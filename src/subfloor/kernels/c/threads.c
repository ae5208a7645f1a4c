// Threads live for one call, so there is no pool to be lost in a fork or shared between callers.
#include <pthread.h>
#include <stdatomic.h>

#include "jobs.h"

// Reading this much takes a few times as long as starting a thread.
#define BYTES_PER_THREAD (3 << 20)

typedef struct {
    Part *work;
    void *job;
    size_t parts;
    atomic_size_t next;
} Queue;

typedef struct {
    Queue *queue;
    int number;
    pthread_t thread;
} Worker;

int workers_for(Engine engine, double bytes) {
    double worth = bytes / BYTES_PER_THREAD;
    return worth < 2 ? 1 : worth < engine.threads ? (int)worth : engine.threads;
}

static void *take_parts(void *argument) {
    Worker *worker = argument;
    Queue *queue = worker->queue;
    for (size_t part; (part = atomic_fetch_add(&queue->next, 1)) < queue->parts;)
        queue->work(queue->job, part, worker->number);
    return NULL;
}

void run_parts(Part *work, void *job, size_t parts, int workers) {
    Queue queue = {work, job, parts, 0};
    Worker team[MAX_THREADS];
    int started = 1;
    for (; started < workers && (size_t)started < parts; started++) {
        team[started] = (Worker){.queue = &queue, .number = started};
        // If the system refuses a thread, the others take its share.
        if (pthread_create(&team[started].thread, NULL, take_parts, &team[started])) break;
    }
    take_parts(&(Worker){.queue = &queue});
    for (int i = 1; i < started; i++) pthread_join(team[i].thread, NULL);
}
