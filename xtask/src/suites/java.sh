#!/bin/sh
# Has javac, which is a Java program, build one that uses threads, faults and each collector.
# Usage: java.sh INSTALLATION LOGS
set -eu
# shellcheck source=xtask/src/suites/check.sh
. "$(dirname "$0")/check.sh"
PATH=$1/bin:$PATH
cd "$2"

cat >Work.java <<'END'
import java.util.stream.*;

public class Work {
    static int fault(String text) { try { return text.length(); } catch (NullPointerException e) { return 1; } }
    static int garbage() { return IntStream.range(0, 200_000).mapToObj(n -> "" + n).collect(Collectors.toSet()).size(); }
    static int endless(int n) { return 1 + endless(n + 1); }
    static int overflow() { try { return endless(0); } catch (StackOverflowError e) { return -1; } }

    public static void main(String[] words) throws Exception {
        System.out.print(switch (words[0]) {
            case "faults" -> IntStream.range(0, 1_000_000).map(n -> fault(n % 1000 == 0 ? null : "")).sum();
            case "threads" -> IntStream.range(0, 8).parallel().map(n -> garbage()).sum();
            case "overflow" -> overflow();
            default -> new ProcessBuilder("true").start().waitFor();
        });
    }
}
END

check compile "" javac Work.java
check faults 1000 java Work faults
check overflow -1 java Work overflow
check child 0 java Work child
for collector in Serial Parallel G1 Z; do
    check "threads-$collector" 1600000 java "-XX:+Use${collector}GC" Work threads
done
