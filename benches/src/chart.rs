//! The main rows as a bar chart in SVG.

use crate::measured::Measured;

const LEFT: f64 = 240.0;
const WIDTH: f64 = 420.0;
const ROW: usize = 30;

pub(crate) fn draw(measured: &[Measured<'_>]) -> String {
    let main = measured.iter().filter(|m| m.row.is_main());
    let rows: Vec<_> = main
        .filter_map(|m| Some((&m.row.title, m.result()?)))
        .collect();
    let most = rows.iter().map(|(_, [.., high])| *high).fold(3.0, f64::max);
    let x = |ratio: f64| LEFT + WIDTH * ratio / most;
    let bottom = 40 + ROW * rows.len();
    let mut svg = format!(
        r##"<svg xmlns="http://www.w3.org/2000/svg" width="720" height="{height}" font-family="sans-serif" font-size="13">
<rect width="720" height="{height}" fill="#fff"/>
<text x="12" y="22" font-weight="bold">Rate against the fastest hand-written loop: the median and its spread</text>
"##,
        height = bottom + 28
    );
    for (index, (title, [low, median, high])) in rows.into_iter().enumerate() {
        let top = 40 + ROW * index;
        let (middle, text) = (top + 10, top + 15);
        svg += &format!(
            r##"<text x="{:.0}" y="{text}" text-anchor="end">{title}</text>
<rect x="{LEFT}" y="{top}" width="{:.1}" height="20" fill="#7aa6d2"/>
<path d="M{:.1} {middle}H{:.1}" stroke="#222" stroke-width="2"/>
<text x="{:.0}" y="{text}">{median:.2}</text>
"##,
            LEFT - 8.0,
            x(median) - LEFT,
            x(low),
            x(high),
            LEFT + WIDTH + 14.0,
        );
    }
    let (one, label) = (x(1.0), bottom + 16);
    svg + &format!(
        r##"<path d="M{one:.1} 34V{bottom}" stroke="#555" stroke-dasharray="3"/>
<text x="{one:.0}" y="{label}" text-anchor="middle">the fastest loop, or the limit of the handlers that wait</text>
</svg>
"##
    )
}
