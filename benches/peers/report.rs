//! Markdown tables. A ratio above 1 is in tidelock's favour.

#[derive(Default)]
pub struct Report {
    section: String,
    ratios: Vec<f64>,
}

pub fn median(values: impl IntoIterator<Item = f64>) -> f64 {
    let mut values: Vec<f64> = values.into_iter().collect();
    values.sort_by(f64::total_cmp);
    values.get(values.len() / 2).copied().unwrap_or(f64::NAN)
}

/// The median, over the rounds, of tidelock's rate over that of the peer with the higher median.
pub fn paired_ratio(rates: &[Vec<f64>]) -> f64 {
    let faster = rates[1..].iter().max_by(|a, b| median(a.to_vec()).total_cmp(&median(b.to_vec())));
    median(faster.into_iter().flatten().zip(&rates[0]).map(|(theirs, ours)| ours / theirs))
}

/// Three significant digits, or all before the point.
pub fn figure(value: f64) -> String {
    let decimals = [100.0, 10.0].iter().take_while(|&&bound| value < bound).count();
    format!("{value:.decimals$}")
}

impl Report {
    /// `ratios` count towards the section's geometric mean.
    pub fn row(&mut self, section: &str, head: &[&str], cells: &[String], ratios: &[f64]) {
        if section != self.section {
            self.end_section();
            self.section = section.into();
            println!(
                "\n### {section}\n\n| {} |\n| --- |{}",
                head.join(" | "),
                " ---: |".repeat(head.len() - 1)
            );
        }
        println!("| {} |", cells.join(" | "));
        self.ratios.extend(ratios);
    }

    /// A row of thousands of requests a second, with a list of rounds for each server.
    pub fn rates(&mut self, section: &str, name: &str, rates: &[Vec<f64>], tails: Option<&[f64]>) {
        let ratio = paired_ratio(rates);
        let mut cells = vec![name.into()];
        cells.extend(rates.iter().map(|rounds| figure(median(rounds.clone()) / 1000.0)));
        cells.push(format!("**{ratio:.2}**"));
        cells.push(tails.map_or(String::new(), |tails| {
            let best = tails[1..].iter().copied().fold(f64::NAN, f64::min);
            format!("{} / {}", figure(tails[0] / 1000.0), figure(best / 1000.0))
        }));
        let head = [
            "Thousands a second",
            "tidelock",
            "Redis",
            "Valkey",
            "Ratio",
            "p99.9 ms, ours / best peer's",
        ];
        self.row(section, &head, &cells, &[ratio]);
    }

    /// A row where less is better, with one figure for each server.
    pub fn costs(&mut self, section: &str, name: &str, costs: &[f64]) {
        let ratio = costs[1..].iter().copied().fold(f64::NAN, f64::min) / costs[0];
        let mut cells = vec![name.into()];
        cells.extend(costs.iter().map(|&cost| figure(cost)));
        cells.push(format!("**{ratio:.2}**"));
        self.row(
            section,
            &["Less is better", "tidelock", "Redis", "Valkey", "Ratio"],
            &cells,
            &[ratio],
        );
    }

    pub fn end_section(&mut self) {
        let ratios = std::mem::take(&mut self.ratios);
        if ratios.len() > 1 {
            let mean =
                (ratios.iter().map(|ratio| ratio.ln()).sum::<f64>() / ratios.len() as f64).exp();
            let least = ratios.iter().copied().fold(f64::NAN, f64::min);
            println!("\nGeometric mean {mean:.2}, least {least:.2}.");
        }
    }
}
