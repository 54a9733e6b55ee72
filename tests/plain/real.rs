//! Programs that nobody here wrote.

use std::collections::BTreeMap;

use super::*;

#[test]
fn luas_counts_without_pg_are_callgrinds() {
    let folder = folder();
    folder.build_lua("lua", "-fno-optimize-sibling-calls");
    let lua = "./lua src/workload.lua 2";
    folder.run(&format!("valgrind --tool=callgrind --separate-recs=1 --compress-strings=no --callgrind-out-file=truth {lua}"));
    let report = folder.record(&format!("--count-in lua {lua}"));
    let text = std::fs::read_to_string(folder.path("truth")).unwrap();
    let mut callee = "";
    let mut truth = BTreeMap::new();
    let (mut caller_file, mut file) = ("", "");
    for (key, value) in text.lines().filter_map(|line| line.split_once('=')) {
        match key {
            "ob" => (caller_file, file) = (value, value),
            "cob" => file = value,
            "cfn" => callee = value,
            // glibc has functions of the same names.
            "calls" if !std::mem::replace(&mut file, caller_file).ends_with("/lua") => {}
            "calls" => {
                *truth.entry(callee).or_insert(0) +=
                    value.split(' ').next().unwrap().parse::<u64>().unwrap()
            }
            _ => {}
        }
    }
    let counted =
        Vec::from_iter(report.rows("functions").filter(|row| row["calls"].as_u64() > Some(0)));
    assert!(counted.len() > 250);
    // callgrind knows no size for the functions of the start files.
    for row in
        counted.iter().filter(|row| !["_init", "_fini"].contains(&row["name"].as_str().unwrap()))
    {
        assert_eq!(
            row["calls"].as_u64(),
            truth.get(row["symbol"].as_str().unwrap()).copied(),
            "{row}"
        );
    }
}

#[test]
fn debians_programs_give_their_usual_output_with_every_file_counted() {
    let folder = folder();
    for command in [
        "/usr/bin/python3 -c 'import ctypes, hashlib, json, subprocess, threading\n\
         work = lambda: print(hashlib.sha256(json.dumps(list(range(9999))).encode()).hexdigest())\n\
         thread = threading.Thread(target=work); thread.start(); thread.join()\n\
         print(subprocess.check_output([\"echo\"]), ctypes.CDLL(None).abs(-3))'",
        "perl -MPOSIX -e 'eval { die floor(2.5) }; print $@, `echo child`'",
        "/usr/bin/git diff --no-index --stat --exit-code src/calls.c src/calls.c",
        "sh -c 'xz -T2 -1 -c /usr/bin/perl | xz -d | md5sum'",
        "sh -c 'openssl dgst -sha512 /usr/bin/perl; openssl genrsa 1024 | openssl rsa -check -noout'",
        "g++ -O2 -std=c++20 -S -o - src/shapes.cpp",
        "node -e 'let sum = 0; for (let i = 0; i < 1e7; i++) sum += i % 7; console.log(sum)'",
    ] {
        let report = folder.record(&format!("--no-gmon --count-all -- {command}"));
        assert_eq!(report.out, folder.run(command).out, "{command}");
        assert!(
            report.json["calls_exact"] == true && report.number("calls") > 1000.0,
            "{command}: {}",
            report.notes()
        );
    }
}

#[test]
fn nearly_all_functions_of_libc_perl_git_and_python_are_counted() {
    let folder = folder();
    for file in
        ["/lib/x86_64-linux-gnu/libc.so.6", "/usr/bin/perl", "/usr/bin/git", "/usr/bin/python3"]
    {
        let out = folder.attempt(&format!("COLUMNS=200 arcprof doctor {file}")).out;
        let share = out
            .split_once("without -pg (")
            .and_then(|(_, rest)| rest.split_once('%')?.0.parse::<f64>().ok());
        assert!(share >= Some(97.0), "{file}: {out}");
    }
}
