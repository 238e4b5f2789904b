//! Line charts as SVG, which stand alone or sit in a page.

use html_escape::encode_text;

const COLOURS: [&str; 8] =
    ["#8a919c", "#1f6feb", "#1a7f37", "#cf222e", "#9a6700", "#8250df", "#0f8b8d", "#bf3989"];
const LEFT: f64 = 64.0;
const TOP: f64 = 44.0;
const WIDTH: f64 = 640.0;
const HEIGHT: f64 = 260.0;
const TICKS: u8 = 4;

pub struct Chart<'a> {
    pub title: &'a str,
    /// Evenly spaced points, the same number in each line.
    pub lines: Vec<(&'a str, &'a [f64])>,
    /// Labels the place that lies this fraction of the way along.
    pub label: &'a dyn Fn(f64) -> String,
}

/// The least round number that four equal steps reach and that is at least `most`.
fn round_up(most: f64) -> f64 {
    let magnitude = 10f64.powf(most.max(1e-3).log10().floor());
    [1.0, 1.2, 2.0, 4.0, 6.0, 8.0]
        .into_iter()
        .map(|step| step * magnitude)
        .find(|&top| top >= most)
        .unwrap_or(10.0 * magnitude)
}

impl Chart<'_> {
    pub fn svg(&self) -> String {
        let top = round_up(
            self.lines.iter().flat_map(|(_, points)| *points).copied().fold(0.0, f64::max),
        );
        let title = encode_text(self.title);
        let bottom = TOP + HEIGHT;
        let right = LEFT + WIDTH;
        let tall = (bottom + 36.0).max(TOP + 22.0 * self.lines.len() as f64);
        let mut svg = format!(
            r##"<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 920 {tall}" role="img" font-family="system-ui, sans-serif" font-size="13" fill="#424a53">
<title>{title}</title><rect width="920" height="{tall}" fill="#fff"/><text x="{LEFT}" y="24" font-size="15" font-weight="600" fill="#1f2328">{title}</text>
"##
        );
        for part in (0..=TICKS).map(|tick| f64::from(tick) / f64::from(TICKS)) {
            let x = LEFT + part * WIDTH;
            let y = bottom - part * HEIGHT;
            let value = (part * top * 1e6).round() / 1e6;
            svg += &format!(
                r##"<path d="M{LEFT} {y}H{right}" stroke="#e3e6ea"/><text x="{}" y="{}" text-anchor="end">{value}</text><text x="{x}" y="{}" text-anchor="middle">{}</text>
"##,
                LEFT - 8.0,
                y + 4.0,
                bottom + 22.0,
                encode_text(&(self.label)(part)),
            );
        }
        for (row, ((name, points), colour)) in
            self.lines.iter().zip(COLOURS.iter().cycle()).enumerate()
        {
            // Each point is the mean over a stretch of time, so it is drawn as a step.
            let step = |(at, value): (usize, &f64)| {
                let y = bottom - value / top * HEIGHT;
                let end = LEFT + (at + 1) as f64 / points.len() as f64 * WIDTH;
                if at == 0 {
                    format!("M{LEFT} {y:.1}H{end:.1}")
                } else {
                    format!("V{y:.1}H{end:.1}")
                }
            };
            let path = points.iter().enumerate().map(step).collect::<String>();
            let y = TOP + 8.0 + 22.0 * row as f64;
            svg += &format!(
                r#"<path d="{path}M{} {y}h16" fill="none" stroke="{colour}" stroke-width="1.8"/><text x="{}" y="{}">{}</text>
"#,
                right + 20.0,
                right + 42.0,
                y + 4.0,
                encode_text(name),
            );
        }
        svg + "</svg>\n"
    }
}
