//! The front page of tuner-runtime's rustdoc.

use crate::harness::{Project, Run, repository};

/// `code` without layout, the prefix of generated paths, or the marks of hidden doctest lines.
fn squeezed(code: &str) -> String {
    let code = code.replace("rt::", "").replace([' ', '\n', '#'], "");
    code.replace(",)", ")")
}

/// The doctest compiles against a stand-in, as it has no build script. This holds both the stand-in
/// and the sample of the API to what a build writes.
#[test]
fn the_manual_shows_only_items_that_a_build_generates() {
    let page = std::fs::read_to_string(repository().join("tuner-runtime/src/manual.md")).unwrap();
    let blocks = page.split("```").skip(1).step_by(2);
    let blocks: Vec<_> = blocks.map(|it| it.split_once('\n').unwrap().1).collect();
    let [example, source, spec, sample] = blocks[..] else {
        panic!("the manual has {} blocks of code", blocks.len());
    };
    let project = Project::new("manual");
    project.write("scale.cu", source);
    project.write("tuner.toml", spec);
    project.build_script().succeeds();
    let generated = squeezed(&project.generated());
    for code in [example, sample] {
        let items: Vec<_> = code.split("pub ").skip(1).collect();
        assert!(items.len() > 5, "{code}");
        for item in items {
            let signature = item.split(['{', '}', ';']).next().unwrap();
            let signature = squeezed(signature);
            assert!(generated.contains(&signature), "no `{signature}`");
        }
    }
}
