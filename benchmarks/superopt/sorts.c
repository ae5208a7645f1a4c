// Sorting networks, for which the published lengths are 17, 28 and 42 (AlphaDev), and 15, 26 and 39 (the best known).

#define ORDER(i, j)                            \
    do {                                       \
        int least = r[i] < r[j] ? r[i] : r[j]; \
        r[j] = r[i] < r[j] ? r[j] : r[i];      \
        r[i] = least;                          \
    } while (0)
#define SORT(n, network)                                                 \
    void sort##n(int *v) {                                               \
        int r[n];                                                        \
        _Pragma("GCC unroll 8") for (int i = 0; i < n; i++) r[i] = v[i]; \
        network;                                                         \
        _Pragma("GCC unroll 8") for (int i = 0; i < n; i++) v[i] = r[i]; \
    }

SORT(3, ORDER(0, 1); ORDER(1, 2); ORDER(0, 1))
SORT(4, ORDER(0, 1); ORDER(2, 3); ORDER(0, 2); ORDER(1, 3); ORDER(1, 2))
SORT(5, ORDER(0, 3); ORDER(1, 4); ORDER(0, 2); ORDER(1, 3); ORDER(0, 1); ORDER(2, 4); ORDER(1, 2); ORDER(3, 4);
     ORDER(2, 3))
