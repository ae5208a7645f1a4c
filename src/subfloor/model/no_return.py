"""Functions of the standard runtimes that never return. Those defined in the input are found by reading them."""

from functools import lru_cache

from subfloor.model.names import short_name, unclone
from subfloor.model.patterns import deferred

_NAMES = deferred(
    r"_{0,2}(abort|[eE]xit|quick_exit|(sig)?longjmp(_chk)?|pthread_exit|thrd_exit|v?errx?)"
    r"|__(assert(_fail|_perror_fail|_rtn|2)?|stack_chk_fail(_local)?|chk_fail|fortify_fail|libc_fatal|libc_start_main)"
    r"|__cxa_(throw|rethrow|bad_cast|bad_typeid|call_unexpected|call_terminate|throw_bad_array_new_length)"
    r"|_Unwind_Resume|__clang_call_terminate|_CxxThrowException|__std_terminate|_invalid_parameter_noinfo_noreturn"
    r"|_?Py_(FatalError(Func)?|Exit)|_gfortran_(runtime_error(_at)?|os_error(_at)?|(error_)?stop_(string|numeric))"
    r"|runtime\.((go)?[pP]anic(Index|Slice|Extend|Bounds)\w*|gopanic|throw|fatal(throw|panic)?"
    r"|panic(divide|shift|overflow|mem|wrap|dottype[EI]|nildottype|makeslice(len|cap)|unsafe\w+|rangestate))"
    r"|__asan_report_(load|store)(\d+|_n)|__ubsan_handle_\w+_abort"
    r"|std::(__\w+::)?(__throw_\w+|terminate|rethrow_exception|__glibcxx_assert_fail|__libcpp_verbose_abort|_X\w+)"
    r"|(core|std)::(panicking::(?!panic_count)\S*(panic|failed)\S*|process::(exit|abort))"
    r"|core::\S*(_fail|_failed|panic_already_\w+)(::\S+)?|alloc::\S*(handle_alloc_error|capacity_overflow|handle_error)"
)


@lru_cache(maxsize=1 << 14)
def is_known_not_to_return(symbol: str) -> bool:
    return bool(_NAMES.fullmatch(short_name(unclone(symbol.partition("@")[0]))))
