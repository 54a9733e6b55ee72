# shellcheck shell=sh
# Usage: check NAME EXPECTED COMMAND...
# Prints whether the command succeeds with that output, and leaves its errors in NAME.log.
check() {
    name=$1 expected=$2
    shift 2
    if output=$("$@" 2>"$name.log") && [ "$output" = "$expected" ]; then
        echo "passed $name"
    else
        echo "$output" >>"$name.log"
        echo "failed $name"
    fi
}
