//! What runs between listed shapes, on the kernel whose best path at each size is known.

use super::choices;
use crate::harness::{Project, Run};

/// Path 1 wins at 11, and is slower than the default from 2,667. Path 3 wins at 200,001.
fn listed(name: &str) -> Project {
    let project = Project::new(name).fixture("switch_points");
    project.edit("tuner.toml", "{ from = 1, to = 100_000 }", "[11, 200_001]");
    project.edit("tuner.toml", "[0, 1, 2, 3, 4]", "[0, 1, 3]");
    project
}

#[test]
fn a_winner_ends_where_it_would_lose_to_the_default_and_a_bundle_says_where() {
    let project = listed("listed-bounds");
    let sizes = Vec::from_iter((4..=20).map(|bit| (1 << bit) + 1));
    let paths = |project: &Project| Vec::from_iter(choices(project, &sizes).iter().map(|it| it.0));
    let tuned = paths(&project);
    // The winner at 11 is the nearer one up to 1,483, and its bounds end before that.
    assert_eq!((tuned[0], tuned[6], tuned[16]), (1, 3, 3), "{tuned:?}");

    project.cli("export").succeeds();
    std::fs::remove_dir_all(project.cache()).unwrap();
    let project = project.env("TUNER_MODE", "require");
    assert_eq!(paths(&project), tuned);
    assert_eq!(choices(&project, &[11])[0].1, "shipped");
}

#[test]
fn listed_shapes_that_differ_only_in_same_across_run_one_config_at_any_size() {
    let project = listed("listed-same-across");
    project.edit("tuner.toml", "args", "same_across = ['n']\nargs");
    let choices = choices(&project, &[11, 200_001, 0, 1, 5000, 1 << 40]);
    assert!(choices.iter().all(|it| it.0 == choices[0].0), "{choices:?}");
    assert_eq!((&*choices[1].1, &*choices[4].1), ("tuned", "borrowed"));
}
