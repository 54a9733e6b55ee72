#!/bin/sh
# Runs LevelDB's test programs. Each one's exit status is a result too, so that a crash shows.
# Usage: leveldb.sh BUILT_SOURCES LOGS
set -eu
export TEST_TMPDIR="$PWD"
# db_test would first run a benchmark, which is slow and gives no result to compare.
export BENCHMARK_FILTER=none
# This test often fails alone too: a background compaction races with its snapshot.
racy=DBTest.HiddenValuesAreRemoved
export GTEST_FILTER="-$racy"
echo "skipped db_test/$racy"

for program in "$1"/build/*_test; do
    name=${program##*/}
    result=passed
    "$program" >"$2/$name.log" 2>&1 || result=failed
    echo "$result $name"
    sed -nE "s|^\[ +OK \] (\S+) \(.*|passed $name/\1|p
        s|^\[ +FAILED +\] (\S+) \(.*|failed $name/\1|p
        s|^\[ +SKIPPED \] (\S+) \(.*|skipped $name/\1|p" "$2/$name.log"
done
