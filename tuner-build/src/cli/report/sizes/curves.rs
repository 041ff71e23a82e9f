//! Time against size for the default and the choice, with the speed-up below it.

use super::{Point, place};
use crate::cli::report::axis::{Axis, Unit};
use crate::cli::report::charts::{figure, from_top, plot};
use crate::cli::report::markup::{Html, html, html_if};
use crate::cli::report::rule::{Band, Choice, Slice};

/// The percent of a chart's width that one character of a label takes, at a narrow width.
const CHARACTER: f64 = 1.5;

/// The measured shapes along one field, with the switch points and the choice at every size.
pub fn along(slice: &Slice, points: &[Point]) -> Html {
    let own = points.iter().filter(|point| point.has(&slice.fixed));
    let own: Vec<_> = (own.map(|it| (size(it.search.shape[&slice.field]), it))).collect();
    let ends = [slice.ends.0, slice.ends.1].map(size);
    let sizes = own.iter().map(|&(size, _)| size).chain(ends);
    let x = Axis::around(&Vec::from_iter(sizes), Unit::Size);
    let bands = slice.bands.iter().map(|it| band(it, &slice.field, &x));
    let switches = Vec::from_iter(slice.switches.iter().copied());
    let content = html!(
        "{}{}",
        charts(own, &x, &switches, true),
        bands.collect::<Html>()
    );
    let caption = html!(
        "Dots are measured shapes, and rings the default there. Dashed lines mark the last size before a switch. \
         The strip shows what runs at every size."
    );
    let title = format!("Time against {}{}", slice.field, place(&slice.fixed));
    figure(&title, content, caption)
}

/// All measured shapes, against the product of the fields in which they differ.
pub fn overall(points: &[Point]) -> Html {
    let first = points.iter().take(1).flat_map(|it| &it.search.shape);
    let differs = |&(field, size): &(&String, &i64)| {
        (points.iter()).any(|point| point.search.shape[field] != *size)
    };
    let fields: Vec<_> = first.filter(differs).map(|it| it.0.as_str()).collect();
    if fields.is_empty() {
        return Html::default();
    }
    let product = |point: &Point| {
        let sizes = fields.iter().map(|&field| size(point.search.shape[field]));
        sizes.product::<f64>()
    };
    let sizes: Vec<_> = points.iter().map(product).collect();
    let x = Axis::around(&sizes, Unit::Size);
    let points = sizes.into_iter().zip(points).collect();
    let title = format!("Time against {}", fields.join(" × "));
    let caption = html!("Dots are measured shapes, and rings the default there.");
    figure(&title, charts(points, &x, &[], fields.len() == 1), caption)
}

/// A size of 0 has no place on a logarithmic axis, and is drawn as 1.
fn size(size: i64) -> f64 {
    size.max(1) as f64
}

/// Both charts. If `is_curve`, lines join the points.
fn charts(mut points: Vec<(f64, &Point)>, x: &Axis, switches: &[i64], is_curve: bool) -> Html {
    if points.is_empty() {
        let switches = switch_lines(x, switches, true);
        let description = "The switch points; no shape was measured here";
        let plot = plot(description, &x.ticks(), &[], Html::default(), switches);
        return html!("<div class='times short'>{}</div>", plot);
    }
    points.sort_by(|a, b| a.0.total_cmp(&b.0));
    let curve = |class: &str, y: &Axis, value: fn(&Point) -> f64| {
        let place = |&(size, point): &(f64, &Point)| {
            format!("{} {}", x.percent(size), from_top(y.percent(value(point))))
        };
        let places = Vec::from_iter(points.iter().map(place)).join("L");
        html_if(is_curve, html!("<path class='{}' d='M{}'/>", class, places))
    };
    let dots = |is_ring: bool, y: &Axis, value: fn(&Point) -> f64| {
        let dot = |&(size, point): &(f64, &Point)| {
            html!(
                "<circle class='{}' cx='{}%' cy='{}%' r='{}'>{}</circle>",
                if is_ring {
                    "ring".into()
                } else {
                    point.choice.class()
                },
                x.percent(size),
                from_top(y.percent(value(point))),
                if is_ring { 3 } else { 4 },
                point.tip()
            )
        };
        points.iter().map(dot).collect::<Html>()
    };

    let times = points
        .iter()
        .flat_map(|(_, it)| [it.time_us, it.default_us]);
    let y = Axis::around(&Vec::from_iter(times), Unit::Time);
    let curves = [
        curve("of-default", &y, |it| it.default_us),
        curve("of-choice", &y, |it| it.time_us),
    ];
    let marks = [
        switch_lines(x, switches, true),
        dots(true, &y, |it| it.default_us),
        dots(false, &y, |it| it.time_us),
    ];
    let description = "The time of the default and of the choice against size";
    let (curves, marks) = (Html::from_iter(curves), Html::from_iter(marks));
    let times = plot(description, &[], &y.ticks(), curves, marks);

    let speedups = points.iter().map(|(_, it)| it.speedup());
    let y = Axis::around(&Vec::from_iter(speedups.chain([1.0, 1.1])), Unit::Factor);
    let marks = html!(
        "<g class='default'><line x2='100%' y1='{0}%' y2='{0}%'/></g>{1}{2}",
        from_top(y.percent(1.0)),
        switch_lines(x, switches, false),
        dots(false, &y, |it| it.speedup())
    );
    let curve = curve("of-choice", &y, |it| it.speedup());
    let description = "The speed-up over the default against size";
    let speedups = plot(description, &x.ticks(), &y.ticks(), curve, marks);
    html!(
        "<div class='times'>{}</div><div class='short'>{}</div>",
        times,
        speedups
    )
}

/// A line at each switch point. Labels go in two rows, and one that fits in neither is left out.
fn switch_lines(x: &Axis, switches: &[i64], has_labels: bool) -> Html {
    let mut row_ends = [f64::MIN; 2];
    let line = |&last: &i64| {
        let at = x.percent(last as f64 + 0.5);
        let half = CHARACTER * (last.to_string().len() + 1) as f64 / 2.0;
        let row = row_ends.iter().position(|&end| end <= at - half);
        let label = row.filter(|_| has_labels).map(|row| {
            row_ends[row] = at + half;
            let y = -5 - 12 * row as i32;
            html!("<text class='x' x='{}%' y='{}'>{}</text>", at, y, last)
        });
        html!(
            "<g class='switch'><line x1='{0}%' x2='{0}%' y2='100%'/>{1}</g>",
            at,
            label.unwrap_or_default()
        )
    };
    switches.iter().map(line).collect()
}

fn band(band: &Band, field: &str, x: &Axis) -> Html {
    let run = |&(first, last, choice): &(i64, i64, Choice)| {
        let edges = [size(first) - 0.5, size(last) + 0.5];
        let [left, right] = edges.map(|size| x.percent(size).clamp(0.0, 100.0));
        let name = choice.name();
        html!(
            "<b class='{}' style='left:{}%;width:{}%' title='{} for {} from {} to {}'>{}</b>",
            choice.class(),
            left,
            (right - left) as f32,
            name,
            field,
            first,
            last,
            html_if(
                right - left > CHARACTER * name.len() as f64,
                html!("{}", name)
            )
        )
    };
    html!(
        "<div class='band'>{}<div>{}</div></div>",
        html_if(!band.class.is_empty(), html!("<code>{}</code>", band.class)),
        band.runs.iter().map(run).collect::<Html>()
    )
}
