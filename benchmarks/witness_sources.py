"""Seeded sources for witnesses.py. Function fN is alone on line N + 2, so that a remark's line names it.

The number is in the code too, or gcc would merge equal functions and report on only one of them.
"""

from random import Random

_NUMBERS = ("float", "double", "int", "short", "unsigned char", "long", "unsigned")
_BODIES = (
    "a[i] = b[i] + k",
    "a[i] += b[i] * k",
    "a[i] = b[i] > k ? b[i] : k",
    "a[i] = b[i] < 0 ? -b[i] : b[i]",
    "a[i] = b[i] - b[i + 1]",
    "a[i] = b[i] / k",
    "a[i] = b[i] * i",
    "a[i] = b[n - i]",
    "a[i] = b[2 * i] + b[2 * i + 1]",
    "a[i] = b[3 * i] * k",
    "a[i] = b[at[i]] + k",
    "a[i] = b[i]",
    "a[i] = k",
    "a[at[i]] += b[i]",
    "a[i + 1] = a[i] * k + b[i]",
    "a[i + 8] = a[i] + b[i]",
    "if (b[i] > k) a[i] = b[i]",
    "s += b[i]",
    "s += a[i] * b[i]",
    "s += b[i] > k",
    "s = b[i] > s ? b[i] : s",
    "a[i] = s += b[i]",
    "if (b[i] == k) return i",
    "a[i] = b[i] * k, use(0)",
)


def loop(number: int, chance: Random) -> str:
    kind, alias = chance.choice(_NUMBERS), chance.choice(["", "restrict"])
    other, count = chance.choice([kind, kind, chance.choice(_NUMBERS)]), chance.choice(["n", "n", "1024"])
    return (
        f"{kind} f{number}({kind} *{alias} a, const {other} *{alias} b, const int *at, {kind} k, long n) {{ "
        f"{kind} s = 0; for ({chance.choice(['int', 'long'])} i = 0; i < {count}; i++) {chance.choice(_BODIES)}; "
        f"return s + {number}; }}"
    )


def _pressure(kind: str, count: int, extra: str, chance: Random) -> tuple[str, str]:
    """Statements that keep this many values alive, and an expression that needs them all."""
    names = [f"v{n}" for n in range(count)]
    starts = ", ".join(f"{name} = x[{n}]" for n, name in enumerate(names))
    updates = "".join(f"{name} = {name} * {chance.choice(names)} + x[i + {n}];" for n, name in enumerate(names))
    return f"{kind} {starts}; for (long i = 0; i < n; i++) {{ {updates} {extra} }}", " * ".join(names)


def crowded(number: int, chance: Random) -> str:
    kind = chance.choice(["long", "double", "float", "unsigned"])
    extra = chance.choice(
        [
            "",
            "use(0);",
            f"{kind} local[4] = {{v0, v1}}; use(local); v2 += local[1];",
            f"{kind} table[4] = {{v0, v1, v2, v0}}; v1 += table[i & 3];",
            f"{kind} one = v0; use(&one); v1 += one;",
            f"volatile {kind} kept = v0; v1 += kept;",
        ]
    )
    work, result = _pressure(kind, chance.choice([3, 4, 6, 9, 14, 20, 34]), extra, chance)
    return f"{kind} f{number}({kind} *x, long n) {{ {work} return {result}; }}"


OBJECTS = (
    "struct Trio { long a, b, c; }; Trio make(long); void take(Trio); void see(const Trio &); void peek(const long &); "
    "struct Owner { long *p, size; Owner(long); ~Owner() { if (size) use(p); } long at() const { return p[size]; } }; "
    "struct View { const long *p; long size; }; void show(const View &); template <class F> void each(const F &f) "
    "{ void run(const void *, long (*)(const void *)); run(&f, [](const void *g) { return (*(const F *)g)(); }); }"
)


def temporaries(number: int, chance: Random) -> str:
    uses = (
        "v0 += make(v1).b;",
        "take(Trio{v0, v1, v2});",
        "see(Trio{v0, v1, v2});",
        "peek(v0 + v1);",
        "v1 += Owner(v0).at();",
        "show(View{x, v2});",
        "each([&] { return v0 + v1; });",
        "each([=] { return v0 + v2; });",
        "take(make(v0));",
        "v2 += (i & 1 ? make(v0) : Trio{v0, v1, v2}).c;",
    )
    work, result = _pressure("long", chance.choice([3, 3, 4, 8]), " ".join(chance.sample(uses, 2)), chance)
    return f'extern "C" long f{number}(long *x, long n) {{ {work} return {result}; }}'


def _helper(number: int, chance: Random, marks: list[str]) -> str:
    steps = "".join(f"v = v * v + x[{n}] / (v | 1);" for n in range(chance.choice([1, 2, 8, 40])))
    return f"{chance.choice(marks)} int helper{number}(const int *x, int v) {{ {steps} return v + {number}; }}"


def caller(number: int, chance: Random) -> str:
    marks = ["", "static", "static inline", "__attribute__((noinline))", "static inline __attribute__((always_inline))"]
    call = f"helper{number}(x + i, s)"
    body = chance.choice([f"s += {call};", f"s += {call}; s ^= {call};", f"if (x[i] < 0) return {call};"])
    return (
        f"{_helper(number, chance, marks)} int f{number}(const int *x, int n) "
        f"{{ int s = n; for (int i = 0; i < n; i++) {{ {body} }} return s; }}"
    )


def kernel(number: int, chance: Random) -> str:
    """This takes two lines, since a cubin keeps no record of inlining within one."""
    kind, bounds = chance.choice(["float", "double"]), chance.choice(["", "__launch_bounds__(1024, 1)"])
    extra = chance.choice(["", f"{kind} table[8] = {{v0, v1, v2}}; table[i & 7] += v0; v1 += table[n & 7];"])
    work, result = _pressure(kind, chance.choice([4, 16, 40]), extra, chance)
    helper = _helper(number, chance, ["__device__", "__device__ __noinline__", "__device__ __forceinline__"])
    return (
        f'{helper}\nextern "C" __global__ void {bounds} f{number}({kind} *x, int *y, long n) '
        f"{{ x += threadIdx.x; {work} *x = {result}; y[threadIdx.x] = helper{number}(y, threadIdx.x); }}"
    )
