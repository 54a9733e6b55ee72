#!/bin/sh
# Has OCaml's compilers, which are OCaml programs, build one that uses fibers, domains and the collector.
# Usage: ocaml.sh INSTALLATION LOGS
set -eu
# shellcheck source=xtask/src/suites/check.sh
. "$(dirname "$0")/check.sh"
export PATH="$1/bin:$PATH" OCAMLLIB="$1/lib/ocaml" CONDA_PREFIX="$1"
cd "$2"

cat >work.ml <<'END'
open Effect.Deep
type _ Effect.t += Ask : int -> int Effect.t
module Numbers = Map.Make (Int)

let rec depth n = if n = 0 then Effect.perform (Ask 1) else 1 + depth (n - 1)

let fiber n =
  try_with depth n
    { effc = (fun (type a) (request : a Effect.t) ->
        match request with
        | Ask x -> Some (fun (rest : (a, _) continuation) -> continue rest x)
        | _ -> None) }

let fibers () = List.fold_left ( + ) 0 (List.init 1000 fiber)
let garbage () = Numbers.cardinal (Numbers.of_seq (Seq.init 200_000 (fun n -> (n, string_of_int n))))
let rec endless n = 1 + endless (n + 1)

let () =
  print_int
    (match Sys.argv.(1) with
    | "fibers" -> fibers ()
    | "domains" ->
        List.init 4 (fun _ -> Domain.spawn (fun () -> fibers () + garbage ()))
        |> List.fold_left (fun sum domain -> sum + Domain.join domain) 0
    | _ -> ( try endless 0 with Stack_overflow -> -1))
END

check compile-native "" ocamlopt.opt -O3 work.ml -o native
check compile-bytecode "" ocamlc.opt work.ml -o bytecode
for program in ./native "ocamlrun ./bytecode"; do
    # shellcheck disable=SC2086 # The interpreter and its program are two words.
    {
        check "fibers-${program#*/}" 500500 $program fibers
        check "domains-${program#*/}" 2802000 $program domains
        check "overflow-${program#*/}" -1 env OCAMLRUNPARAM=l=1M $program overflow
    }
done
