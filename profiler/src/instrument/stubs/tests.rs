//! Plans for small files of assembly.

use std::ops::Range;

use super::opening::Refusal;
use super::*;
use crate::elf::Image;
use crate::sys::memory::constant_file;

/// A library with these exported functions, one straight after the other.
fn library(functions: &[(&str, &str)]) -> Image {
    let folder = arcprof_testkit::Folder::new("unused");
    let text = functions.iter().map(|(name, code)| {
        format!(".protected {name}\n.globl {name}\n.type {name}, @function\n{name}: .cfi_startproc\n{code}\n.cfi_endproc\n.size {name}, . - {name}\n")
    });
    folder.write("f.s", String::from_iter(text));
    folder.run("gcc -shared -nostdlib -Wl,-z,pack-relative-relocs f.s -o f.so");
    let file = constant_file("f", &std::fs::read(folder.path("f.so")).unwrap()).unwrap();
    Image::open(file, "/f.so".into()).unwrap()
}

fn plan(image: &Image) -> Plan {
    Plan::of(image, Wanted::All).unwrap()
}

#[test]
fn each_kind_of_opening_gets_its_verdict() {
    let far_loop = "inc %eax; 1: .fill 80, 1, 0x90; dec %edi; jg 1b; ret";
    let by_table =
        "push %rbx; 1: lea 2f(%rip), %rax; movslq (%rax), %rdx; add %rdx, %rax; jmp *%rax
        .pushsection .rodata; 2: .long 1b - 2b; .popsection";
    for (code, verdict) in [
        ("mov $1, %eax; ret", None),
        ("ret; .fill 4, 1, 0x90", None),
        ("push %rbx; call next; pop %rbx; ret", None),
        ("1: dec %edi; jg 1b; ret", None),
        ("ret", Some(Refusal::TooShort)),
        (far_loop, Some(Refusal::JumpedInto)),
        (by_table, Some(Refusal::JumpedInto)),
        ("push %rbx; call *%rax; pop %rbx; ret", Some(Refusal::Unmovable)),
        ("jrcxz 1f; mov $1, %eax; 1: ret", Some(Refusal::Unmovable)),
        ("adc $0, %rax; nop; ret", Some(Refusal::TakesFlags)),
        ("inc %eax; jmp 1f; ud2; 1: adc $0, %rax; ret", Some(Refusal::TakesFlags)),
        ("mov $1, %eax; add %rdi, %rsi; jmp *%rsi", Some(Refusal::UnreadTable)),
        ("nop; 1: lea 1b(%rip), %rax; ret", Some(Refusal::Labelled)),
        ("mov f(%rip), %eax; ret", Some(Refusal::Read)),
        ("mov $1, %eax; ret; .byte 6", Some(Refusal::Garbled)),
        (".cfi_undefined %rip; mov $1, %eax; ret", Some(Refusal::NotCalled)),
    ] {
        let image = library(&[("f", code), ("next", "mov $2, %eax; ret")]);
        assert_eq!(plan(&image).verdicts[0].refusal, verdict, "{code}");
    }
}

/// glibc's handler of cancellation asks whether a thread is between two labels of `__syscall_cancel_arch`.
#[test]
fn a_function_is_left_alone_if_another_knows_an_address_inside_it() {
    let cancellable = "mov (%rdi), %eax; test $8, %al; jne next; mov $0, %eax; syscall; 1: ret";
    let by_slot = "cmp 2f(%rip), %rdi; .pushsection .data; .p2align 3; 2: .quad 1b; .popsection";
    for comparison in ["lea 1b(%rip), %rax; cmp %rax, %rdi", by_slot] {
        let handler = format!("{comparison}; setb %al; ret");
        let plan = plan(&library(&[("f", cancellable), ("next", &handler)]));
        let refusals = [0, 1].map(|at| plan.verdicts[at].refusal);
        assert_eq!(refusals, [Some(Refusal::Inspected), None], "{comparison}");
    }
}

/// A function that jumps by a table with these entries, of which `8f` is its last instruction.
fn switch(check: &str, directive: &str, entries: &str, rest: &str) -> String {
    let load = if directive == ".long" { "movslq (%rdx,%rdi,4)" } else { "mov (%rdx,%rdi,8)" };
    format!(
        "mov $1, %eax; {check}; lea 2f(%rip), %rdx; {load}, %rcx; add %rdx, %rcx; jmp *%rcx
        7: inc %eax; inc %eax; inc %eax; 8: ret; 9:
        .pushsection .rodata; 2: {entries}; {directive} 8b - 2b; {rest}; .popsection"
    )
}

#[test]
fn a_jump_table_is_read_to_its_end() {
    for (directive, entries) in [
        (".long", ".long 7b - 2b, 9b - 2b"),
        (".quad", ".quad 7b - 2b"),
        (".long", ".rept 5000; .long 7b - 2b; .endr"),
        (".long", ".long 7b - 2b; inside: .long 7b - 2b"),
    ] {
        let takes = if entries.contains("inside") { "lea inside(%rip), %rax; ret" } else { "ret" };
        let image = library(&[("caller", takes), ("f", &switch("", directive, entries, ""))]);
        let Range { start, end } = image.symbols().named("f").unwrap().addresses;
        let timed = timers::Timed { starts: vec![start], escapes: Vec::new() };
        let plan = Plan::timing(&image, Wanted::WithMcount, &timed).unwrap();
        assert_ne!(plan.timers[0].timed_calls, TimedCalls::None, "{entries}");
        let label = end as u32 - 1;
        assert!(
            plan.copied.iter().all(|code| !(code.start + 1..code.end).contains(&label)),
            "{entries}"
        );
    }
}

#[test]
fn data_after_a_jump_table_is_not_taken_for_more_of_it() {
    for (check, taken) in
        [("cmp $1, %edi; ja 8f", ""), ("and $1, %edi", ""), ("", "lea after(%rip), %rax")]
    {
        let code = switch(check, ".long", ".long 7b - 2b", "after: .long next + 1 - 2b");
        let next = format!("mov $2, %eax; {taken}; ret");
        let plan = plan(&library(&[("f", &code), ("next", &next)]));
        assert_eq!(plan.verdicts[1].refusal, None, "{check}{taken}");
    }
}

#[test]
fn data_that_looks_like_a_call_is_not_patched() {
    let sites = |first| {
        let code = format!("{first}; ret; 1: .byte 0xe8, 0, 0, 0, 0");
        plan(&library(&[("f", &code), ("next", "mov $2, %eax; ret")])).sites.len()
    };
    assert_eq!([sites("mov $1, %eax"), sites("mov 1f(%rip), %eax")], [1, 0]);
}

#[test]
fn every_byte_of_a_stub_stands_for_an_instruction_of_its_function() {
    let opening = "test %edi, %edi; js 1f; movabs $1, %rax; 1: ret";
    let image = library(&[("f", opening), ("caller", "mov $1, %edi; call f; ret")]);
    let (plan, start) = (plan(&image), image.symbols().named("f").unwrap().addresses.start);
    let stub = plan.sites[0].stub as usize;
    let origins =
        Vec::from_iter([0, 9, 11, 17, 27].map(|at| plan.assembly.origin(stub + at).unwrap()));
    assert_eq!(
        Vec::from_iter(origins.iter().map(|origin| origin.address - start)),
        [0, 0, 2, 4, 14]
    );
    assert_eq!(
        Vec::from_iter(origins.iter().map(|origin| origin.is_counting)),
        [true, true, false, false, false]
    );
}

#[test]
fn only_system_calls_that_may_make_a_task_are_births() {
    for (code, is_birth) in [
        ("mov $57, %eax; syscall; ret", true),
        ("mov $435, %r8d; mov %r8d, %eax; syscall; ret", true),
        ("mov %rdi, %rax; syscall; ret", true),
        ("mov $202, %r8d; mov %r8d, %eax; syscall; ret", false),
        ("mov $0x050f, %eax; ret", false),
    ] {
        let plan = Plan::of(&library(&[("f", code)]), Wanted::None).unwrap();
        assert_eq!(plan.has_births, is_birth, "{code}");
    }
}

#[test]
fn a_file_that_would_upset_the_stubs_rules_them_out() {
    for code in ["wrgsbase %rdi; ret", "mov %gs:8, %rax; ret", "mov $56, %eax; 1: syscall; jmp 1b"]
    {
        assert!(Plan::of(&library(&[("f", code)]), Wanted::All).is_err(), "{code}");
    }
}

/// The plan for timing `f`, which `caller` calls, and where the two begin.
fn timing(code: &str, after_call: &str) -> (Plan, [u64; 2]) {
    let caller = format!("push %rbx; mov $1, %edi; call f; {after_call}");
    let image = library(&[("f", code), ("caller", &caller), ("next", "mov $2, %eax; ret")]);
    let starts = ["f", "caller"].map(|name| image.symbols().named(name).unwrap().addresses.start);
    let timed = timers::Timed { starts: starts[..1].into(), escapes: Vec::new() };
    (Plan::timing(&image, Wanted::WithMcount, &timed).unwrap(), starts)
}

#[test]
fn a_timer_reaches_all_calls_only_if_every_return_has_a_stub() {
    for (rest, timed_calls) in [
        ("ret", TimedCalls::All),
        ("jmp next", TimedCalls::All),
        ("call next; pop %rbx; ret; .p2align 4", TimedCalls::All),
        ("test %edi, %edi; js 1f; .fill 10, 2, 0xc0ff; 1: ret", TimedCalls::All),
        ("jmp *%rax", TimedCalls::Some),
        ("jmp elsewhere@plt", TimedCalls::Some),
        ("call next; ret", TimedCalls::Some),
        (
            "test %edi, %edi; call next; js 1f; call next; inc %eax; inc %ecx; 1: ret",
            TimedCalls::Some,
        ),
    ] {
        let (plan, _) = timing(&format!("mov $1, %eax; mov $1, %ecx; {rest}"), "pop %rbx; ret");
        assert_eq!(plan.timers[0].timed_calls, timed_calls, "{rest}");
    }
    assert_eq!(timing("adc $0, %rax; nop; ret", "ret").0.timers[0].timed_calls, TimedCalls::None);
}

#[test]
fn a_return_with_little_room_hops_to_a_detour_nearby() {
    let (plan, _) = timing("mov $1, %eax; movabs $1, %rcx; call next; pop %rbx; ret", "ret");
    assert_eq!((plan.timers[0].timed_calls, plan.hops.len()), (TimedCalls::All, 1));
    let (at, [_, distance]) = plan.hops[0];
    let jump = (at + 2).wrapping_add_signed((distance as i8).into());
    assert!(plan.patches.iter().any(|patch| patch.end == jump + 5));
}

#[test]
fn no_detour_covers_what_a_jump_or_an_unwinder_may_reach() {
    for (after_call, kept) in [
        ("inc %eax; 1: inc %ecx; inc %edx; call next; jmp 1b", 2),
        ("pop %rbx; ret; mov %rax, %rdi; call next", 2),
        ("inc %eax; call next; ret", 2),
    ] {
        let (plan, [_, caller]) = timing("mov $1, %eax; jmp *%rax", after_call);
        let kept = caller as u32 + 11 + kept;
        assert!(
            plan.copied.iter().all(|copied| !(copied.start + 1..copied.end).contains(&kept)),
            "{after_call}"
        );
    }
}

#[test]
fn a_hop_leads_only_where_the_stack_unwinds_as_at_its_start() {
    let push = "push %rbx; .cfi_adjust_cfa_offset 8";
    let pop = "pop %rbx; .cfi_adjust_cfa_offset -8";
    let (room, call) = ("mov $1, %eax; movabs $1, %rcx", "call next");
    for (code, hops) in [
        (format!("mov $1, %eax; {push}; {room}; {call}; {pop}; ret"), 1),
        (format!("{room}; {room}; {push}; {call}; {pop}; ret"), 0),
    ] {
        let (plan, [start, caller]) = timing(&code, "ret");
        let own = plan.hops.iter().filter(|hop| (start..caller).contains(&hop.0.into()));
        assert_eq!(own.count(), hops, "{code}");
    }
}

#[test]
fn no_detour_covers_a_landing_pad_behind_a_nop() {
    let rest =
        "mov %rax, %rbx; mov %rdx, %rbp; movabs $1, %rcx; call f; mov %rbx, %rdi; call f; ud2";
    for (name, lead, pad) in [("g.cold", "nop", 1), ("g", "mov $1, %eax; call f; .p2align 4", 16)] {
        let timed = "mov $1, %eax; jmp *%rax; .p2align 6";
        let image = library(&[("f", timed), (name, &format!("{lead}; {rest}"))]);
        let [f, g] = ["f", name].map(|name| image.symbols().named(name).unwrap().addresses.start);
        let timed = timers::Timed { starts: vec![f], escapes: Vec::new() };
        let plan = Plan::timing(&image, Wanted::WithMcount, &timed).unwrap();
        let pad = (g + pad) as u32;
        assert!(
            plan.copied.iter().all(|copied| !(copied.start + 1..copied.end).contains(&pad)),
            "{name}"
        );
    }
}

fn copies(code: &str) -> Plan {
    // The padding has room for islands.
    let image = library(&[("f", &format!("{code}; .nops 16")), ("next", "mov $2, %eax; ret")]);
    Plan::copying(&image, &copies::Order { counts_instructions: true, ..Default::default() })
        .unwrap()
}

#[test]
fn a_function_is_copied_only_if_all_its_labels_are_known() {
    let by_differences =
        "lea 1f(%rip), %rdx; lea 4f(%rip), %rcx; movslq (%rcx,%rdi,4), %rax; add %rdx, %rax
        jmp *%rax; 1: mov $1, %eax; 2: add $1000, %eax; 3: mov $1, %ecx; ret
        .pushsection .rodata; 4: .long 0, 2b - 1b, 3b - 1b; .popsection";
    for (code, verdict) in [
        (by_differences, None),
        ("test %edi, %edi; jz 1f; lock; 1: incl (%rsi); ret", None),
        ("push %rbx; call *%rax; call *%rax; pop %rbx; ret", None),
        ("jz 1f + 1; 1: mov $1, %eax; ret", Some(Refusal::JumpedInto)),
        ("mov $1, %eax; jmp *(%r14,%rbp,8); inc %eax; dec %eax; ret", Some(Refusal::UnreadTable)),
        (
            "lea 1f(%rip), %rax; add %rdi, %rax; jmp *%rax; 1: inc %eax; ret",
            Some(Refusal::UnreadTable),
        ),
        ("mov $1, %eax; xbegin 1f; 1: ret", Some(Refusal::Unmovable)),
    ] {
        assert_eq!(copies(code).verdicts[0].refusal, verdict, "{code}");
    }
}

#[test]
fn a_block_has_no_counter_if_its_count_is_a_sum_of_others() {
    // Each function has one for the callers that miss its cache.
    let counters = |code| copies(code).ledger.unwrap().counters.len() - 2;
    assert_eq!(counters("mov $1, %eax; jmp 1f; ud2; 1: jmp next"), 1, "the door of the ud2");
    assert_eq!(counters("1: dec %edi; js 2f; dec %esi; jz 3f; jmp 1b; 2: ret; 3: ret"), 3);
}

#[test]
fn a_switch_does_not_vouch_for_a_table_of_distances_from_a_label() {
    let function = |lookup: &str, way: &str, table: &str| {
        format!(
            "lea 5f(%rip), %rdx; movslq (%rdx,%rsi,4), %rax; add %rdx, %rax; jmp *%rax
            6: lea 1f(%rip), %rdx; lea 4f(%rip), %rcx; {lookup}, %rax; add %rdx, %rax; {way} jmp *%rax
            1: mov $1, %eax; 2: add $1000, %eax; 3: mov $1, %ecx; ret
            .pushsection .rodata; 5: .long 6b - 5b, 1b - 5b; 4: {table}; .popsection"
        )
    };
    let unread = Some(Refusal::UnreadTable);
    for (lookup, table, verdict) in [
        ("movslq (%rcx,%rdi,4)", ".long 0, 2b - 1b, 3b - 1b", None),
        ("mov (%rcx,%rdi,8)", ".quad 0, 2b - 1b, 3b - 1b", None),
        ("movswq (%rcx,%rdi,2)", ".short 0, 2b - 1b, 3b - 1b", unread),
        ("movslq (%rcx,%rdi,8)", ".long 0, 999, 2b - 1b, 999, 3b - 1b", unread),
        // It is filled in as the program runs.
        ("movslq (%rcx,%rdi,4)", ".long 0, 0, 0", unread),
    ] {
        for way in ["", "jmp 7f; 7:"] {
            let code = function(lookup, way, table);
            assert_eq!(copies(&code).verdicts[0].refusal, verdict, "{code}");
        }
    }
}

#[test]
fn a_running_function_keeps_an_instruction_that_may_fault_if_a_handler_may_know_it() {
    let (load, known) = ("mov 4096(%rdi), %eax; ret", "lea f(%rip), %rax; jmp sigaction");
    for (code, user, verdict) in [
        (load, known, Some(Refusal::MayFault)),
        (load, "cmp f@GOTPCREL(%rip), %rdi; jmp sigaction", Some(Refusal::MayFault)),
        ("mov %eax, kept(%rip); .lcomm kept, 8; ret", known, Some(Refusal::MayFault)),
        ("divl 4096(%rsp); ret", known, Some(Refusal::MayFault)),
        ("mov $1, %eax; add (%rdi), %eax; ret", known, None),
        ("lea 4096(%rdi), %eax; ret", known, None),
        (load, "call f; jmp sigaction", None),
        (load, "lea f(%rip), %rax; jmp qsort", None),
    ] {
        let image = library(&[("f", code), ("user", user)]);
        let plan = Plan::live(&image, &Request { counts_all: true, ..Request::default() }).unwrap();
        assert_eq!(plan.verdicts[0].refusal, verdict, "{code}, {user}");
    }
}
