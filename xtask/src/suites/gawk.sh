#!/bin/sh
# Runs the tests of GNU awk's `make check` one by one, since that gives no result for each.
# Usage: gawk.sh BUILT_SOURCES LOGS
set -eu
logs=$2
cd "$1/test"

# shellcheck disable=SC2016 # These are make's variables.
tests=$(make -s list --eval 'list: ; @echo $(sort $(BASIC_TESTS) $(UNIX_TESTS) $(GAWK_EXT_TESTS) \
    $(LOCALE_CHARSET_TESTS) $(SHLIB_TESTS) $(NEED_MPFR) $(NEED_PMA) $(MACHINE_TESTS))')
make -s clean makepmafile >&2
./makepmafile >&2

for test in $tests; do
    result=passed
    case $test in
    # These look up a host, or connect to one.
    nonfatal1 | nonfatal3) result=skipped ;;
    *) make -s "$test" >>"$logs/make.log" 2>&1 || result=failed ;;
    esac
    # A test that fails leaves its output behind.
    for output in _*; do
        if [ -e "$output" ]; then
            mv "$output" "$logs/$test$output"
            result=failed
        fi
    done
    echo "$result $test"
done
