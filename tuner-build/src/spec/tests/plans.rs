use std::time::Duration;

use tuner_core::limits::typical_device;
use tuner_core::plan::{ArgKind, Buffer, Fill, Kind, Plan};

use super::{FULL, Package, SCALE, scale_with};
use crate::spec::Mode;

fn buffer(plan: &Plan, index: usize) -> &Buffer {
    match &plan.kernel().args[index].kind {
        ArgKind::Buffer(buffer) => buffer,
        other => panic!("{other:?}"),
    }
}

#[test]
fn unset_keys_take_their_defaults() {
    let spec = Package::new().spec(SCALE);
    let plan = &spec.plans[0];
    assert_eq!(
        (spec.mode, spec.build_budget),
        (None, Duration::from_secs(60))
    );
    assert_eq!(
        (plan.effort.budget, plan.effort.seed),
        (Duration::from_secs(30), 0)
    );
    assert!(plan.borrows() && !plan.kernel().warm_cache && spec.warnings.is_empty());
    assert_eq!(buffer(plan, 0).fill, None);
    assert_eq!(buffer(plan, 0).output.as_ref().unwrap().rtol, None);
    assert_eq!(buffer(plan, 1).fill, Some(Fill::Unspecified));
    assert_eq!(
        spec.watched,
        ["tuner.toml", "scale.cu"].map(|name| spec.root.join(name))
    );
}

#[test]
fn every_key_reaches_the_plan() {
    let spec = Package::new().spec(FULL);
    let ids: Vec<_> = spec.plans.iter().map(Plan::id).collect();
    assert_eq!(ids, ["norm::single", "norm::bf16"]);
    assert_eq!(
        (spec.mode, spec.build_budget),
        (Some(Mode::Cached), Duration::from_secs(5))
    );

    let plan = &spec.plans[1];
    assert_eq!(plan.space.shapes, [[1, 8], [1, 16], [2, 8], [2, 16]]);
    assert_eq!(plan.space.params[0].codes(), [8, 16]);
    let effort = &plan.effort;
    assert_eq!(
        (effort.budget.as_secs(), effort.trials, effort.seed),
        (90, Some(9), 7)
    );
    assert_eq!(
        (plan.kernel().code.min_sm, plan.kernel().warm_cache),
        (80, true)
    );

    let device = typical_device(1000);
    let instance = plan.at(&device, &[2, 8]);
    let config = instance.default_config().unwrap();
    assert_eq!(config, [16, 1, 1, 3]);
    let unit = instance.unit(&config).unwrap();
    assert_eq!(unit.entry, "ns::norm<__nv_bfloat16, 16, 64, true>");
    assert_eq!(unit.macros, "#define KIND b\n#define WIDE 1\n");
    assert_eq!(
        instance
            .baseline_unit(tuner_core::plan::Stage::Reference, &config)
            .unwrap()
            .entry,
        "plain<__nv_bfloat16>"
    );
    let dims = instance.dims(&config).unwrap();
    assert_eq!(
        (dims.block, dims.cluster, dims.shared_bytes),
        ([64, 2, 1], [2, 1, 1], 32)
    );

    assert_eq!(buffer(plan, 0).output.as_ref().unwrap().rtol, Some(0.25));
    assert_eq!(
        buffer(plan, 1).fill,
        Some(Fill::Literal(vec![0x80, 0x3f, 0, 0xc0]))
    );
    assert!(buffer(plan, 2).optional && buffer(plan, 2).len.is_none());
    let expected = buffer(plan, 3).output.clone().unwrap().expected.unwrap();
    assert_eq!(
        (expected.path.to_str(), expected.offset, expected.bytes),
        (Some("x.npy"), 70, 16)
    );
    let scalars: Vec<_> = instance
        .scalars(&config)
        .unwrap()
        .into_iter()
        .flatten()
        .collect();
    let step = [
        9u64.to_le_bytes(),
        2f64.to_le_bytes(),
        [1, 0, 255, 255, 3, 0, 0, 0],
    ]
    .concat();
    assert_eq!(
        scalars,
        [&1e-5f32.to_le_bytes()[..], &3u64.to_le_bytes(), &step]
    );
}

#[test]
fn plans_are_the_same_from_another_folder_and_editor() {
    let windows = |text: &str| format!("\u{feff}{}", text.replace('\n', "\r\n"));
    let other = Package::new();
    other.write("scale.cu", windows(super::SOURCE));
    assert_eq!(
        other.spec(&windows(FULL)).plans,
        Package::new().spec(FULL).plans
    );
}

#[test]
fn what_depends_on_the_device_waits_for_one() {
    let text = scale_with("shared = \"4096 / (BLOCK - 64)\"");
    let package = Package::new();
    assert!(package.load(&text).is_err());
    package.spec(&text.replace("default = 64", "default = \"sm == 90 ? 64 : 128\""));
}

#[test]
fn the_manuals_examples_are_valid() {
    let manual = concat!(env!("CARGO_MANIFEST_DIR"), "/../docs/spec.md");
    let manual = std::fs::read_to_string(manual).unwrap();
    let package = Package::new();
    for name in ["scale.cu", "norm.cu", "adam.c"] {
        package.write(&format!("kernels/{name}"), "UNROLL");
    }
    let blocks = manual.split("```toml\n").skip(1);
    let specs = blocks.map(|block| package.spec(block.split_once("```").unwrap().0));
    let kinds: Vec<_> = specs
        .flat_map(|spec| spec.plans)
        .map(|plan| plan.kind())
        .collect();
    assert_eq!(kinds, [Kind::Cuda, Kind::Host, Kind::Cuda, Kind::Cuda]);
}

#[test]
fn the_possible_flags_have_each_value_of_their_parameters() {
    let other = r#"[kernel.other]
extends = "scale"
flags = ["-O2", "-march=${CPU}", "${INFO}"]
params.CPU = { values = ["x86-64", "native"], default = "x86-64" }
params.INFO = { values = ["", "-lineinfo"], default = "" }"#;
    let spec = Package::new().spec(&SCALE.replace("# more tables", other));
    let plan = spec.plans.iter().find(|it| it.name == "other").unwrap();
    for flag in ["-O2", "-march=native", "-lineinfo"] {
        assert!(plan.possible_flags().contains(&flag.into()), "{flag}");
    }
}
