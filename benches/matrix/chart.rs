//! Draws the one-thread `u64` rows of the comparison with governor as an SVG bar chart.

use crate::keyed::Row;

const SERIES: [(&str, &str); 3] =
    [("nanolimit", "#0b6bcb"), ("governor", "#d9730d"), ("governor with ahash", "#8a8f98")];
const WIDTH: f64 = 760.0;
const LEFT: f64 = 170.0;
const LONGEST_BAR: f64 = 540.0;
const TOP: f64 = 64.0;
const BAR: f64 = 12.0;
const ROW: f64 = 46.0;

pub fn draw(rows: &[Row]) -> String {
    let rows: Vec<&Row> =
        rows.iter().filter(|row| row.key_type == "u64" && row.threads == 1).collect();
    let times = |row: &Row| [row.ours, row.governor, row.with_ahash];
    let slowest = rows.iter().flat_map(|row| times(row)).fold(0.0, f64::max);
    let height = TOP + ROW * rows.len() as f64;

    let mut parts = vec![
        format!(
            r#"<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{height}" font-family="sans-serif" font-size="11">"#
        ),
        rectangle(0.0, 0.0, WIDTH, height, "white"),
        text(LEFT, 22.0, r#"font-size="15""#, "Nanoseconds per check: u64 keys, one thread"),
    ];
    for (index, (name, colour)) in SERIES.into_iter().enumerate() {
        let x = LEFT + 100.0 * index as f64;
        parts.extend([rectangle(x, 36.0, BAR, BAR, colour), text(x + 16.0, 46.0, "", name)]);
    }
    for (index, row) in rows.iter().enumerate() {
        let top = TOP + ROW * index as f64;
        let label = format!("{}, {}", row.keys, row.verdict.name());
        parts.push(text(LEFT - 8.0, top + 22.0, r#"text-anchor="end" font-size="13""#, &label));
        for (bar, (time, (_, colour))) in times(row).into_iter().zip(SERIES).enumerate() {
            let (y, length) = (top + BAR * bar as f64, LONGEST_BAR * time / slowest);
            parts.push(rectangle(LEFT, y, length, BAR - 1.0, colour));
            parts.push(text(LEFT + length + 4.0, y + 10.0, "", &format!("{time:.0}")));
        }
    }
    parts.join("\n") + "\n</svg>\n"
}

fn rectangle(x: f64, y: f64, width: f64, height: f64, colour: &str) -> String {
    format!(r#"<rect x="{x}" y="{y}" width="{width:.1}" height="{height}" fill="{colour}"/>"#)
}

fn text(x: f64, y: f64, style: &str, words: &str) -> String {
    format!(r#"<text x="{x:.1}" y="{y}" {style}>{words}</text>"#)
}
