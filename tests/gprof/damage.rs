//! gmon files that can't be read.

use super::*;
use crate::support::*;

#[test]
fn a_bad_file_is_refused_with_its_name_and_an_offset_in_little_memory() {
    let folder = folder();
    folder.run_graph(1, 10, "");
    let gmon = folder.gmon("gmon.out");
    let (arcs, whole) = (gmon.arcs(), gmon.0);
    let changed =
        |at: usize, bytes: &[u8]| [&whole[..at], bytes, &whole[at + bytes.len()..]].concat();
    let vast = [&(1_u64 << 34).to_le_bytes()[..], &u32::MAX.to_le_bytes()].concat();
    let large = [&(1_u64 << 30).to_le_bytes()[..], &(1_u32 << 28).to_le_bytes()].concat();
    let in_arc = format!("inside the arc at offset {arcs}");
    let unknown = format!("the record at offset {arcs} has the unknown tag 9");

    for (bytes, cause) in [
        (Vec::new(), "it is empty: there is no header at offset 0"),
        (b"text".into(), "not a gmon file or an arcprof profile, by its bytes at offset 0"),
        (whole[..10].into(), "cut short at offset 10, inside the header"),
        (whole[..20].into(), "no records: it ends at offset 20"),
        (whole[..100].into(), "cut short at offset 100, inside the histogram at offset 20"),
        (whole[..arcs + 5].into(), &in_arc),
        (changed(4, &[7]), "version 7 at offset 4"),
        (changed(37, &[255; 4]), "the histogram at offset 20 has 4294967295 bins"),
        (changed(29, &vast), "the histogram at offset 20 runs past the limit of 1 GiB"),
        (changed(29, &large), "inside the histogram at offset 20"),
        (changed(41, &[0; 4]), "the histogram at offset 20 is at 0 Hz"),
        (changed(arcs, &[9]), &unknown),
    ] {
        folder.write("bad", bytes);
        for command in ["gprof graph gmon.out bad", "report --exe graph bad"] {
            let ran = folder.attempt(&format!("prlimit --data=50000000 arcprof {command}"));
            assert_says(&ran.err, "cannot read bad: ");
            assert_says(&ran.err, cause);
            assert_eq!((ran.status, &*ran.out), (1, ""));
        }
    }

    folder.run("cp gmon.out bad && truncate -s 100G bad");
    assert_says(&folder.attempt(&format!("{OURS} graph bad")).err, "the limit of 1 GiB");
    assert_says(&folder.attempt(&format!("{OURS} graph /dev/zero")).err, "not a gmon file");
}

#[test]
fn an_arc_at_the_end_of_the_address_space_gets_a_warning() {
    let folder = folder();
    folder.run_graph(1, 10, "");
    let mut gmon = folder.gmon("gmon.out");
    let arc = gmon.arcs();
    gmon.0[arc + 1..arc + 17].fill(255);
    folder.write("gmon.out", gmon.0);
    for command in ["gprof -l graph", "report --exe graph"] {
        assert_says(&folder.run(&format!("arcprof {command}")).err, "arcs match no call there");
    }
}

#[test]
fn a_failed_sum_leaves_the_earlier_one() {
    let folder = folder();
    folder.run_graph(1, 10, "");
    folder.run(&format!("{OURS} -s graph && cp gmon.sum before && head -c 99 gmon.out > cut"));
    assert_eq!(folder.attempt(&format!("{OURS} -s graph gmon.sum cut")).status, 1);
    folder.run("cmp before gmon.sum");
}
