//! Records of basic blocks, which `-l` shows.

use super::*;
use crate::support::*;

#[test]
fn basic_blocks_give_gprofs_text() {
    let folder = folder();
    folder.run_graph(3, 12, "");
    let (addresses, mut gmon) = (folder.addresses("graph"), folder.gmon("gmon.out"));
    let offsets = (addresses["f0"]..addresses["main"]).step_by(23);
    let blocks = Vec::from_iter(offsets.map(|address| [address, address % 5 / 2 * 7]));
    gmon.0.push(2);
    gmon.0.extend((blocks.len() as u32).to_le_bytes());
    gmon.0.extend(blocks.iter().flatten().flat_map(|word| word.to_le_bytes()));
    folder.write("gmon.out", gmon.0);
    for options in ["-i", "-C", "-A", "-l -C", "-l -Cf7", "-l -A", "-l -A -x", "-l -p"] {
        assert_same_as(&folder, "gprof", &format!("{options} graph"));
    }
    assert_same_as(&folder, "gprof", "-l -C graph gmon.out gmon.out");
    folder.run(&format!("{OURS} -s graph gmon.out gmon.out"));
    let [summed, twice] = ["gmon.sum", "gmon.out gmon.out"]
        .map(|files| folder.run(&format!("gprof -l -C graph {files}")).out);
    assert_eq!(summed, twice);
}
