//! Programs that are too large to write out.

use crate::Folder;

fn function(name: &str, body: &str) -> String {
    format!(
        ".globl {name}\n.type {name},@function\n{name}: push %rbp\nmov %rsp,%rbp\n\
         call *mcount@GOTPCREL(%rip)\n{body}xor %eax,%eax\nleave\nret\n.size {name},.-{name}\n"
    )
}

/// Seeded numbers, each below the limit that it is asked with.
fn dice(seed: u64) -> impl FnMut(usize) -> usize {
    let mut state = seed;
    move |limit| {
        state = state.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
        (state >> 33) as usize % limit
    }
}

impl Folder {
    /// Builds and runs `graph`, whose functions `f0`, `f1`… call each other as the seed decides,
    /// some in cycles. Every fifth is static. Its `gmon.out` then gets samples, by the same seed.
    pub fn run_graph(&self, seed: u64, functions: usize, flags: &str) {
        let mut roll = dice(seed);
        let linkage = |number: usize| if number % 5 == 4 { "static " } else { "" };
        let mut text: String = (0..functions)
            .map(|number| format!("{}void f{number}(int depth);\n", linkage(number)))
            .collect();
        for caller in 0..functions {
            text += &format!("{}void f{caller}(int depth) {{\n", linkage(caller));
            for _ in 0..1 + roll(3) {
                let back = if roll(5) == 0 { 5 } else { 0 };
                let (callee, times) = ((caller + 1 + roll(6)).saturating_sub(back), 1 + roll(2));
                if callee < functions {
                    text += &format!("  for (int i = 0; depth && i < {times}; i++)\n");
                    text += &format!("    f{callee}(depth - 1);\n");
                }
            }
            text += "}\n";
        }
        text += "int main(void) {\n";
        text.extend((0..functions).step_by(7).map(|callee| format!("  f{callee}(6);\n")));
        // glibc has room for arcs in proportion to the size of the code.
        text +=
            &format!("}}\nvoid room(void) {{ __asm__(\".skip {}, 0x90\"); }}\n", 200 * functions);
        self.write("graph.c", text);
        self.run(&format!("gcc -g -pg {flags} graph.c -o graph && ./graph"));

        let (addresses, mut gmon) = (self.addresses("graph"), self.gmon("gmon.out"));
        gmon.clear_bins();
        for _ in 0..functions {
            let address = addresses[&format!("f{}", roll(functions))] + roll(24) as u64;
            gmon.set_bin(address, 1 + roll(4) as u16);
        }
        self.write("gmon.out", gmon.0);
    }

    /// Builds `many`, which calls each of the functions `f0`, `f1`… once from each of `sites`.
    pub fn build_many(&self, functions: usize, sites: usize) {
        let names: Vec<_> = (0..functions).map(|number| format!("f{number}")).collect();
        let mut text: String = names.iter().map(|name| function(name, "")).collect();
        let calls = "call *%rbx\n".repeat(sites);
        text +=
            &function("visit", &format!("push %rbx\npush %rbx\nmov %rdi,%rbx\n{calls}pop %rbx\n"));
        let visits: String =
            names.iter().map(|name| format!("lea {name}(%rip),%rdi\ncall visit\n")).collect();
        text += &function("main", &visits);
        self.write("many.s", text + ".section .note.GNU-stack,\"\",@progbits\n");
        self.run("gcc -g -pg many.s -o many");
    }

    /// Builds `crowd`, which waits for a line of input and then starts its threads. Each runs
    /// `work`, which calls each of the functions `f0`, `f1`… once. `main` is not counted.
    pub fn build_crowd(&self, functions: usize, threads: usize) {
        let mut text = String::from("#include <pthread.h>\n#include <stdio.h>\n");
        text.extend((0..functions).map(|number| format!("void f{number}(void) {{}}\n")));
        let calls: String = (0..functions).map(|number| format!("  f{number}();\n")).collect();
        text += &format!(
            "void *work(void *unused) {{\n{calls}  return unused;\n}}
             __attribute__((no_instrument_function)) int main(void) {{
               pthread_t threads[{threads}];
               getchar();
               for (int i = 0; i < {threads}; i++) pthread_create(threads + i, 0, work, 0);
               for (int i = 0; i < {threads}; i++) pthread_join(threads[i], 0);
             }}\n"
        );
        self.write("crowd.c", text);
        self.run("gcc -pg -pthread crowd.c -o crowd");
    }
}
