#include "cases.h"

enum { N = 1 << 20, STEPS = 1 << 18, KEYS = 1 << 24 };
struct node { _Alignas(64) struct node *left, *right; u64 key; } nodes[N], *root, *buckets[N / 8];
u32 numbers[KEYS];
u64 seed;

// A list, scattered or relinked in the order of memory.
static void scatter(void) { FOR(i, N) nodes[i] = (struct node){&nodes[hop(i, N)], &nodes[(i + 1) % N], i}; root = nodes; }
#define WALK(link) { u64 sum = 0; struct node *p = root; FOR(i, STEPS) sum += p->key, p = p->link; return root = p, sum; }
WORK(list_slow) WALK(left)
WORK(list_fixed) WALK(right)

// Indices, with the load overwriting its own index.
static void permute(void) { FOR(i, KEYS) numbers[i] = hop(i, KEYS); }
WORK(index_slow) { u32 at = seed; FOR(i, STEPS) at = numbers[at]; return seed = at; }
WORK(index_fixed) { u32 sum = 0; FOR(i, STEPS) sum += numbers[i]; return sum; }

// The next address is a hash of the last load.
WORK(rehash_slow) { u64 h = seed; FOR(i, STEPS) h = mix(h + numbers[h % KEYS] + i); return seed = h; }
WORK(rehash_fixed) { u64 h = seed; FOR(i, STEPS) h = mix(h + numbers[h % 1024] + i); return seed = h; }

// A search tree with scattered nodes. The twin asks for a few keys only.
static struct node *grow(u32 low, u32 high) {
    if (low >= high) return 0;
    u32 middle = (low + high) / 2;
    struct node *p = &nodes[middle * 2654435761u % N];
    return *p = (struct node){grow(low, middle), grow(middle + 1, high), middle}, p;
}
static void plant(void) { root = grow(0, N); }
#define FIND(range) { u64 sum = 0; FOR(i, 4096) { u64 key = mix(++seed) % (range); struct node *p = root; \
    while (p && p->key != key) p = key < p->key ? p->left : p->right; sum += p != 0; } return sum; }
WORK(tree_slow) FIND(N)
WORK(tree_fixed) FIND(64)

KEEP u64 recursion_slow_visit(struct node *p) { return p ? p->key + recursion_slow_visit(p->left) + recursion_slow_visit(p->right) : 0; }
WORK(recursion_slow) { return recursion_slow_visit(root); }
WORK(recursion_fixed) { u64 sum = 0; FOR(i, N) sum += nodes[i].key; return sum; }

static void sort(void) { FOR(i, KEYS) numbers[i] = 2 * i; }
#define BISECT(n) { u64 sum = 0; FOR(i, 4096) { u32 key = mix(++seed) % (2 * (n)); long low = 0, high = (n); \
    while (low < high) { long m = (low + high) / 2; if (numbers[m] < key) low = m + 1; else high = m; } sum += low; } return sum; }
WORK(bisect_slow) BISECT(KEYS)
WORK(bisect_fixed) BISECT(4096)
#define HALVE(n) { u64 sum = 0; FOR(i, 4096) { u32 key = mix(++seed) % (2 * (n)), *p = numbers; long left = (n); OPAQUE(left); \
    while (left > 1) left /= 2, p += (p[left] < key) * left; sum += *p; } return sum; }
WORK(branchless_slow) HALVE(KEYS)
WORK(branchless_fixed) HALVE(4096)

// A hash table with chains of about eight.
static void chain(void) {
    FOR(i, N) { struct node **head = &buckets[mix(i) % (N / 8)]; nodes[i] = (struct node){*head, 0, i}, *head = &nodes[i]; }
}
#define LOOK(range) { u64 sum = 0; FOR(i, 16384) { u64 key = mix(++seed) % (range); struct node *p = buckets[mix(key) % (N / 8)]; \
    while (p->key != key) p = p->left; sum += (u64)p; } return sum; }
WORK(buckets_slow) LOOK(N)
WORK(buckets_fixed) LOOK(64)

// The chase goes through a cursor in memory, as it does in code that is not optimized.
#define CURSOR(link) { struct node *volatile p = root; u64 sum = 0; FOR(i, STEPS) sum += p->key, p = p->link; return root = p, sum; }
WORK(cursor_slow) CURSOR(left)
WORK(cursor_fixed) CURSOR(right)

// The first touch of each node is in an inner loop, or in a callee.
#define PAYLOAD(link) { u64 sum = 0; long n = 6; OPAQUE(n); struct node *p = root; \
    FOR(i, STEPS) { FOR(j, n) { sum += ((u64 *)p)[2 + j]; OPAQUE(sum); } p = p->link; } return root = p, sum; }
WORK(payload_slow) PAYLOAD(left)
WORK(payload_fixed) PAYLOAD(right)
#define VISIT(name, link) KEEP u64 name##_visit(struct node *p) { return mix(p->key); } \
    WORK(name) { u64 sum = 0; struct node *p = root; FOR(i, STEPS) sum += name##_visit(p), p = p->link; return root = p, sum; }
VISIT(callee_slow, left)
VISIT(callee_fixed, right)

// Each lookup is independent, but takes four loads in a row.
#define THROUGH(n) { u64 sum = 0; FOR(i, STEPS) { sum += numbers[numbers[numbers[numbers[mix(seed + i) % (n)]]]]; \
    OPAQUE(sum); } return seed += STEPS, sum; }
WORK(indirect_slow) THROUGH(KEYS)
WORK(indirect_fixed) THROUGH(64)

CASES(PAIR(list, scatter), PAIR(index, permute), PAIR(rehash, permute), PAIR(tree, plant), PAIR(recursion, plant),
      PAIR(bisect, sort), PAIR(branchless, sort), PAIR(buckets, chain), PAIR(cursor, scatter),
      PAIR(payload, scatter), PAIR(callee, scatter), PAIR(indirect, permute))
