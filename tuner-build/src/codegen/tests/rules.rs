//! The rules of kernels with ranges, in generated code.

use tuner_core::device::Device;
use tuner_core::plan::Plan;
use tuner_core::rule::{Quantity, SizeLimit, StoredRule, Test, Tree};
use tuner_engine::artifacts::{Artifacts, DeviceRule, Provenance, Winner};

use super::{UserCrate, generated, program, run, winner};

/// A shipped rule for an H100. One leaf of `ranged` has lost its winner.
pub(super) fn artifacts(plan: &Plan) -> Artifacts {
    let device = Device::gpu("H100".into(), 90, 132, 232_448);
    let (small, large) = ([2, 64], [4096, 256]);
    let leaf = |shape: [i64; 2]| Tree::Winner(plan.name_shape(&shape));
    let branch = |test, then, otherwise| Tree::If(test, Box::new(then), Box::new(otherwise));
    let at_most = |field: &str, most| Test::AtMost(Quantity::Product(vec![field.into()]), most);
    let (tree, limit) = if plan.same_across().is_empty() {
        let few_blocks = Test::AtMost(Quantity::Blocks(plan.name_config(&[128])), 132);
        let many = branch(at_most("m", 1000), leaf([500, 256]), leaf(large));
        let aligned = branch(Test::MultipleOf("m".into(), 4), leaf(small), Tree::Default);
        let limit = SizeLimit {
            bytes: 4 * 4000 * 256,
            reason: String::new(),
        };
        (branch(few_blocks, aligned, many), Some(limit))
    } else {
        (branch(at_most("n", 64), leaf(small), Tree::Default), None)
    };
    let stored = StoredRule {
        regions: plan.name_regions(),
        limit,
        same_across: plan.name_same_across(),
        tree,
    };
    let winner = |shape: &[i64], tile, program| Winner {
        reusable: true,
        provenance: Provenance::Shipped,
        ..winner(device.clone(), shape, &[tile], program)
    };
    let mut winners = vec![winner(&small, 64, 1)];
    if plan.same_across().is_empty() {
        winners.push(winner(&large, 128, 2));
    }
    Artifacts {
        winners,
        rules: vec![DeviceRule {
            rule: stored.resolve(plan, &device).unwrap(),
            device,
            stored,
            provenance: Provenance::Shipped,
        }],
        programs: [32, 64, 128]
            .map(|it| program(plan, &[it], &["sm_90a"]))
            .into(),
        ..Artifacts::default()
    }
}

#[test]
fn a_rule_picks_inside_its_ranges_and_winners_are_borrowed_outside() {
    let cases = [
        ("ranged,H100,8,256", "TILE = 64 (shipped)"),
        ("ranged,H100,10,256", "TILE = 32 (shipped)"),
        ("ranged,H100,3000,256", "TILE = 128 (shipped)"),
        // The leaf's winner is not valid.
        ("ranged,H100,3000,192", "TILE = 32 (shipped)"),
        ("ranged,H100,600,256", "TILE = 32 (default: the config that"),
        // A size between two steps, and one past what fitted in memory.
        ("ranged,H100,11,256", "TILE = 64 (borrowed: it was tuned"),
        ("ranged,H100,4002,256", "TILE = 128 (borrowed: it was tuned"),
        ("ranged,H200,8,256", "TILE = 64 (borrowed: it was tuned"),
        (
            "ranged,H200,10,256",
            "TILE = 32 (borrowed: it is the pick of the rule that was tuned on H100",
        ),
        ("batched,H100,2,64", "TILE = 64 (shipped)"),
        ("batched,H100,100,64", "TILE = 64 (shipped)"),
        ("batched,H100,9000,64", "TILE = 64 (borrowed"),
        ("batched,H100,0,64", "TILE = 64 (borrowed"),
        ("batched,H100,100,256", "TILE = 32 (shipped)"),
        ("batched,H100,9001,256", "TILE = 32 (borrowed"),
        ("batched,H100,8,100", "TILE = 64 (borrowed"),
        (
            "batched,H100,9,100",
            "`same_across` allows only one config here, and that breaks the constraint",
        ),
    ];
    let user = UserCrate::new("rules", 2021);
    let printed = run(user.cargo("run -- rules").args(cases.map(|it| it.0)));
    assert_eq!(printed.lines().count(), cases.len());
    for (line, (query, expected)) in printed.lines().zip(cases) {
        assert!(line.contains(expected), "{query}: {line}");
    }
}

#[test]
fn a_rule_reads_as_if_and_else() {
    let (rust, ..) = generated();
    let lines = Vec::from_iter(rust.lines().map(str::trim)).join("\n");
    let expected = "\
        if shape.m % 4 == 0 {\n\
        pick(Some(0)) // `TILE = 64`\n\
        } else {\n\
        pick(None) // The default.\n\
        }\n\
        } else if shape.m <= 1000 {\n";
    assert!(lines.contains(expected), "{rust}");
}
