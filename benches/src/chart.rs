//! The main rows as a bar chart in SVG.

use crate::plan::Target;
use crate::report::Measured;

const LEFT: f64 = 240.0;
const WIDTH: f64 = 420.0;
const ROW: usize = 30;

pub(crate) fn draw(measured: &[Measured<'_>]) -> String {
    let rows: Vec<_> = measured.iter().filter(|m| m.row.is_main()).collect();
    let most = rows.iter().map(|m| m.result()[2]).fold(3.0, f64::max);
    let x = |ratio: f64| LEFT + WIDTH * ratio / most;
    let bottom = 40 + ROW * rows.len();
    let mut svg = format!(
        r##"<svg xmlns="http://www.w3.org/2000/svg" width="720" height="{height}" font-family="sans-serif" font-size="13">
<rect width="720" height="{height}" fill="#fff"/>
<text x="12" y="22" font-weight="bold">Rate against the baseline: the median, its spread, and the target (orange)</text>
"##,
        height = bottom + 28
    );
    for (index, row) in rows.iter().enumerate() {
        let (top, [low, median, high]) = (40 + ROW * index, row.result());
        let (title, middle, text) = (&row.row.title, top + 10, top + 15);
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
        if let Target::Faster(target) | Target::OfLimit(target, _) = row.row.target {
            let (at, from) = (x(target), top - 2);
            svg += &format!(
                "<path d=\"M{at:.1} {from}v24\" stroke=\"#d9660b\" stroke-width=\"3\"/>\n"
            );
        }
    }
    let (one, label) = (x(1.0), bottom + 16);
    svg + &format!(
        r##"<path d="M{one:.1} 34V{bottom}" stroke="#555" stroke-dasharray="3"/>
<text x="{one:.0}" y="{label}" text-anchor="middle">baseline</text>
</svg>
"##
    )
}
