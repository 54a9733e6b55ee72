//! gmon files from other machines, held against those machines' own gprofs.

use super::*;
use crate::support::*;

/// `run` makes gmon.out from `recursion`.
fn compare(compiler: &str, run: &str, gprof: &str) -> Folder {
    let folder = folder();
    folder.run(&format!("{compiler} -O1 -g -pg src/recursion.c -o recursion && {run} ./recursion"));
    assert_eq!(folder.fix_samples("gmon.out").run(&format!("{OURS} recursion")).err, "");
    for options in ["", "-a -p", "-C", "-i"] {
        let text = |gprof| entries(&folder.run(&format!("{gprof} -b {options} recursion")).out);
        assert_eq!(text(OURS), text(gprof), "{options}");
    }
    assert_says(&folder.run(&format!("{OURS} -b -l -p recursion")).out, "bottom (recursion.c:4 @");

    let report = folder.report("--exe recursion");
    assert_eq!(["even", "odd", "bottom"].map(|name| report.calls(name)), [20 * 51, 20 * 50, 20]);
    assert_eq!(report.arc("odd", "even")["calls"], 20 * 50);

    assert!(
        !folder.run("arcprof annotate bottom --exe recursion gmon.out").out.contains("rebuilt")
    );

    folder.run(&format!("{OURS} -s recursion gmon.out gmon.out"));
    folder.run("arcprof export --format gmon --exe recursion gmon.out -o exported");
    for (file, calls) in [("gmon.sum", 40), ("exported", 20)] {
        let rows = folder.flat_profile(gprof, &format!("recursion {file}"));
        let (_, bottom) = rows.iter().find(|(name, _)| name.ends_with("bottom")).unwrap();
        assert_eq!(bottom.calls, calls);
    }
    folder
}

fn compare_in_qemu(compiler: &str, qemu: &str, target: &str) -> Folder {
    compare(compiler, &format!("qemu-{qemu} -L /usr/{target}"), &format!("{target}-gprof"))
}

#[test]
fn i386() {
    let folder = compare("gcc -m32", "", "gprof");
    let ran = folder.build("recursion", "").run(&format!("{OURS} recursion"));
    assert_says(&ran.err, "it is from a 32-bit little-endian program, and that one is 64-bit");
}

#[test]
fn arm_with_and_without_thumb() {
    for mode in ["-mthumb", "-marm"] {
        let compiler = format!("arm-linux-gnueabihf-gcc {mode}");
        let folder = compare_in_qemu(&compiler, "arm", "arm-linux-gnueabihf");
        assert_same_as(&folder, "arm-linux-gnueabihf-gprof", "-z -p recursion");
        assert_says(&folder.run(&format!("{OURS} -c recursion")).err, "only in x86 code");
    }
}

#[test]
fn big_endian_with_32_bits() {
    compare_in_qemu("powerpc-linux-gnu-gcc", "ppc", "powerpc-linux-gnu");
}

#[test]
fn big_endian_with_64_bits_and_function_descriptors() {
    compare_in_qemu("clang-19 --target=powerpc64-linux-gnu", "ppc64", "powerpc64-linux-gnu");
}

#[test]
fn the_bsd_format_of_bare_metal_runtimes_is_read() {
    let folder = folder();
    folder.build("recursion", "-m32").run("./recursion");
    let file = folder.fix_samples("gmon.out").gmon("gmon.out").0;
    let bytes = 2 * u32::from_le_bytes(file[29..33].try_into().unwrap());
    let (bins, arcs) = file[53..].split_at(bytes as usize);
    let [size, version] = [32 + bytes, 0x51879].map(u32::to_le_bytes);
    let mut bsd = [&file[21..29], &size, &version, &file[33..37], &[0; 12], bins].concat();
    bsd.extend(arcs.chunks(13).flat_map(|arc| &arc[1..]));
    folder.write("bsd", &bsd);
    assert_same_figures(&folder, "recursion bsd");
    assert_eq!(folder.report("--exe recursion bsd").calls("bottom"), 20);
    folder.write("bsd", &bsd[..bsd.len() - 1]);
    assert_says(&folder.attempt(&format!("{OURS} recursion bsd")).err, "inside the arc at offset");
}
