//! The map of what runs over two fields.

use std::collections::BTreeMap;

use tuner_core::plan::Sizes;

use super::{Point, place};
use crate::cli::report::axis::{Axis, Unit};
use crate::cli::report::charts::{self, from_top, plot};
use crate::cli::report::markup::{Html, html};
use crate::cli::report::rule::{Choice, Map, MapAxis};

/// An area gets its letter if it reaches this many percent from some point in each direction.
const ROOM_FOR_A_LETTER: f64 = 2.0;

/// The most labels along a side that is a list.
const MOST_LABELS: usize = 6;

/// Where the sizes of one side lie, in percent. Those of a list are evenly spaced.
struct Side<'a> {
    axis: &'a MapAxis,
    scale: Axis,
    /// Where the cell of each size that was tried starts, and where the last one ends.
    edges: Vec<f64>,
}

impl<'a> Side<'a> {
    fn new(axis: &'a MapAxis) -> Self {
        let (least, most) = axis.sizes.ends();
        let mut side = Self {
            axis,
            scale: Axis::between(least.max(1) as f64, most.max(2) as f64, Unit::Size),
            edges: Vec::new(),
        };
        let places = Vec::from_iter(axis.tried.iter().map(|&size| side.percent(size)));
        let between = places.windows(2).map(|it| (it[0] + it[1]) / 2.0);
        // A class of multiples may start well above the range.
        let start = match axis.sizes {
            Sizes::Range { .. } if !axis.class.text.is_empty() => places[0],
            _ => 0.0,
        };
        side.edges = [start].into_iter().chain(between).chain([100.0]).collect();
        side
    }

    fn percent(&self, size: i64) -> f64 {
        match &self.axis.sizes {
            Sizes::Range { .. } => self.scale.percent(size.max(1) as f64),
            Sizes::List(all) => {
                let at = all.partition_point(|&it| it < size) as f64;
                (1e3 * (at + 0.5) / all.len() as f64).round() / 10.0
            }
        }
    }

    fn ticks(&self) -> Vec<(f64, String)> {
        let Sizes::List(all) = &self.axis.sizes else {
            return self.scale.ticks();
        };
        let labelled = all.iter().step_by(all.len().div_ceil(MOST_LABELS));
        (labelled.map(|&size| (self.percent(size), size.to_string()))).collect()
    }

    /// Where `point` lies, if its size is among those that the map shows.
    fn place(&self, point: &Point) -> Option<f64> {
        let size = point.search.shape[&self.axis.field];
        (self.axis.sizes.contains(size) && self.axis.class.holds(size)).then(|| self.percent(size))
    }

    /// The middle of the cell `at`, and how far from there the cells that are `alike` reach each way.
    fn reach(&self, at: usize, alike: impl Fn(usize) -> bool) -> (f64, f64) {
        let start = at - (0..at).rev().take_while(|&it| alike(it)).count();
        let end = at
            + (at..self.axis.tried.len())
                .take_while(|&it| alike(it))
                .count();
        let middle = (self.edges[at] + self.edges[at + 1]) / 2.0;
        let reach = (middle - self.edges[start]).min(self.edges[end] - middle);
        (middle, reach)
    }
}

pub fn figure(map: &Map, points: &[Point]) -> Html {
    let [x, y] = map.axes.each_ref().map(Side::new);
    let own = points.iter().filter(|point| point.has(&map.fixed));
    let dots = own.filter_map(|point| {
        Some(html!(
            "<circle class='measured' cx='{}%' cy='{}%' r='2.5'>{}</circle>",
            x.place(point)?,
            from_top(y.place(point)?),
            point.tip()
        ))
    });
    let marks = html!("{}{}", dots.collect::<Html>(), letters(map, &x, &y));
    let (across, up) = (&x.axis.field, &y.axis.field);
    let description = format!("What runs for each {across} and {up}");
    let plot = plot(
        &description,
        &x.ticks(),
        &y.ticks(),
        areas(map, &x, &y),
        marks,
    );
    let content = html!(
        "<div class='map'><code>{}</code>{}<code>{}</code></div>",
        up,
        plot,
        across
    );
    let classes = map.axes.iter().map(|axis| axis.class.text.as_str());
    let classes = Vec::from_iter(classes.filter(|text| !text.is_empty())).join(" && ");
    let caption = match classes.is_empty() {
        true => Html::default(),
        false => html!("Only sizes where <code>{}</code>. ", classes),
    };
    let caption = html!(
        "{}Dots are measured shapes. What is blank has no such shape, or was not tuned.",
        caption
    );
    charts::figure(&format!("What runs{}", place(&map.fixed)), content, caption)
}

/// One path for each choice, made of a rectangle for each run of cells in a row.
fn areas(map: &Map, x: &Side, y: &Side) -> Html {
    let mut paths = BTreeMap::<Choice, String>::new();
    for (row, edges) in map.rows.iter().zip(y.edges.windows(2)) {
        let (bottom, top, mut end) = (from_top(edges[0]), from_top(edges[1]), 0);
        for run in row.chunk_by(|a, b| a == b) {
            let (left, right) = (x.edges[end] as f32, x.edges[end + run.len()] as f32);
            end += run.len();
            if let Some(choice) = run[0] {
                *paths.entry(choice).or_default() +=
                    &format!("M{left} {top}H{right}V{bottom}H{left}Z");
            }
        }
    }
    let path = |(choice, path): (Choice, String)| {
        let (class, name) = (choice.class(), choice.name());
        html!(
            "<path class='area {}' d='{}'><title>{}</title></path>",
            class,
            path,
            name
        )
    };
    paths.into_iter().map(path).collect()
}

/// Each choice's name, where its area is widest.
fn letters(map: &Map, x: &Side, y: &Side) -> Html {
    let mut widest = BTreeMap::<Choice, (f64, f64, f64)>::new();
    for (up, row) in map.rows.iter().enumerate() {
        for (across, &cell) in row.iter().enumerate() {
            let Some(choice) = cell else { continue };
            let (left, width) = x.reach(across, |it| row[it] == cell);
            let (bottom, height) = y.reach(up, |it| map.rows[it][across] == cell);
            let width = width / (choice.name().len() as f64 / 2.0).max(1.0);
            if width.min(height) >= ROOM_FOR_A_LETTER
                && widest.get(&choice).is_none_or(|it| width * height > it.0)
            {
                widest.insert(choice, (width * height, left, bottom));
            }
        }
    }
    let letter = |(choice, (_, left, bottom)): (Choice, (f64, f64, f64))| {
        html!(
            "<text class='letter' x='{}%' y='{}%'>{}</text>",
            left as f32,
            from_top(bottom),
            choice.name()
        )
    };
    widest.into_iter().map(letter).collect()
}
