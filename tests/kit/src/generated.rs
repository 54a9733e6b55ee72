//! Programs that are too large to write out.

use crate::Folder;

fn function(name: &str, body: &str) -> String {
    format!(
        ".globl {name}\n.type {name},@function\n{name}: push %rbp\nmov %rsp,%rbp\n\
         call *mcount@GOTPCREL(%rip)\n{body}xor %eax,%eax\nleave\nret\n.size {name},.-{name}\n"
    )
}

impl Folder {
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
}
