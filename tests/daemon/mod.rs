//! `arcprof daemon`, always with a `--match` on the test's own folder.

mod any_program;
mod control;
mod counting;
mod faults;
mod http;
mod named;
mod stale_timer;
mod untrusted;
mod windows;

use crate::support::*;

fn with_programs() -> Folder {
    let folder = public_folder();
    folder.build("puppet", "").build("calls", "");
    folder
}

/// Built without -pg. In `server`, `toil` is called `burn`.
fn with_plain_programs() -> Folder {
    let folder = folder();
    folder.run("gcc -O2 src/work.c -o work && gcc -O2 -Dtoil=burn src/work.c -o server");
    folder
}

/// `front` only calls `inner`, which is the `main` of `work` in `toil.so`. It looks for that in this folder.
fn with_library(place: &str) -> Folder {
    let folder = folder();
    folder.write(
        "front.c",
        "int inner(int, char **); int main(int n, char **v) { return inner(n, v); }",
    );
    folder.run("gcc -O2 -shared -fPIC -Dmain=inner src/work.c -o toil.so");
    folder.run(&format!("gcc front.c -L. -l:toil.so -Wl,-rpath,{place} -o front"));
    folder
}

fn start(folder: &Folder, options: &str) -> Talk {
    start_as(folder, &format!("{DAEMON} {options}"))
}

fn snapshot(folder: &Folder) -> String {
    folder.run("arcprof ctl snapshot --socket sock").out.replace('\n', " ")
}

fn count(folder: &Folder, listing: &str) -> usize {
    folder.attempt(listing).out.lines().count()
}
