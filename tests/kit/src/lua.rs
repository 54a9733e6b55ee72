//! Lua, from the sources in the lua-src crate.

use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::Value;

use crate::Folder;

/// These make every run call the same functions: Lua would otherwise take its hash seed, its string
/// cache and its sort pivots from addresses and the time.
const REPEATABLE: &str =
    "'-Dluai_makeseed(L)=0' '-Dl_randomizePivot()=0' -DSTRCACHE_N=1 -DSTRCACHE_M=2";

/// The folder of Lua's C sources.
pub fn sources() -> PathBuf {
    // A virtual machine has no cargo.
    if let Some(folder) = std::env::var_os("ARCPROF_LUA") {
        return folder.into();
    }
    let mut cargo = Command::new(env!("CARGO"));
    cargo.args(["metadata", "--format-version=1", "--filter-platform=x86_64-unknown-linux-gnu"]);
    let output = cargo.current_dir(crate::root()).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    let metadata: Value = serde_json::from_slice(&output.stdout).unwrap();
    let mut packages = metadata["packages"].as_array().unwrap().iter();
    let manifest = &packages.find(|package| package["name"] == "lua-src").unwrap()["manifest_path"];
    Path::new(manifest.as_str().unwrap()).with_file_name("lua-5.4.9")
}

impl Folder {
    /// The same as [`Folder::build_lua`], with all but `main` in `libOUTPUT.so`.
    pub fn build_lua_as_library(&self, output: &str, flags: &str) {
        let lua = sources();
        let (lua, library) = (lua.display(), format!("./lib{output}.so"));
        self.run(&format!(
            "gcc -O2 -g {flags} {REPEATABLE} -fPIC -shared '{lua}'/*.c -lm -o {library}"
        ));
        self.run(&format!("gcc -O2 -g {flags} -I'{lua}' src/lua_main.c {library} -o {output}"));
    }

    /// Builds the interpreter. Run it as `./OUTPUT src/workload.lua ROUNDS`.
    pub fn build_lua(&self, output: &str, flags: &str) {
        let lua = sources();
        let lua = lua.display();
        self.run(&format!(
            "gcc -O2 -g {flags} {REPEATABLE} -I'{lua}' '{lua}'/*.c src/lua_main.c -lm -o {output}"
        ));
    }
}
