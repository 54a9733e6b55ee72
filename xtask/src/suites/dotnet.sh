#!/bin/sh
# Has the C# compiler, which is a .NET program, build one that uses threads, faults and the collector.
# Usage: dotnet.sh INSTALLATION LOGS
set -eu
# shellcheck source=xtask/src/suites/check.sh
. "$(dirname "$0")/check.sh"
export DOTNET_ROOT="$1/lib/dotnet" DOTNET_SYSTEM_GLOBALIZATION_INVARIANT=1 DOTNET_EnableDiagnostics=0
cd "$2"

cat >work.cs <<'END'
using System;
using System.Linq;

string nothing = args.Length > 9 ? "" : null;
int Fault() { try { return nothing.Length; } catch (NullReferenceException) { return 1; } }
int Garbage() => Enumerable.Range(0, 200_000).ToDictionary(n => n, n => n.ToString()).Count;

Console.Write(args[0] switch {
    "faults" => Enumerable.Range(0, 1000).Sum(_ => Fault()),
    "threads" => Enumerable.Range(0, 8).AsParallel().Sum(_ => Garbage()),
    _ => System.Diagnostics.Process.Start("true").WaitForExit(60_000) ? 1 : 0,
});
END
echo '{"runtimeOptions": {"framework": {"name": "Microsoft.NETCore.App", "version": "8.0.0"}}}' \
    >work.runtimeconfig.json
for library in "$DOTNET_ROOT"/shared/Microsoft.NETCore.App/*/System.*.dll; do
    echo "-r:\"$library\""
done >references

dotnet=$DOTNET_ROOT/dotnet
check compile "" "$dotnet" "$DOTNET_ROOT"/sdk/*/Roslyn/bincore/csc.dll -nologo @references -out:work.dll work.cs
check faults 1000 "$dotnet" work.dll faults
check threads 1600000 "$dotnet" work.dll threads
check child 1 "$dotnet" work.dll child
