//! Geo searches give Redis's members, order and digits, at every scale and all over the map.
//! `TIDELOCK_SEED` picks another run and `TIDELOCK_ROUNDS` a longer one.

use fastrand::Rng;

use crate::twins::Twins;

const MAX_LATITUDE: f64 = 85.051_128_78;
const METRES_PER_DEGREE: f64 = 111_000.0;

/// Positions within `spread` degrees of a centre.
struct Region {
    rng: Rng,
    centre: [f64; 2],
    spread: f64,
}

impl Region {
    fn new(mut rng: Rng) -> Self {
        let mut pick = |edges: &[f64], limit: f64| {
            let degrees = if rng.bool() { *rng.choice(edges).unwrap() } else { rng.f64() * limit };
            if rng.bool() { degrees } else { -degrees }
        };
        let centre = [pick(&[0.0, 90.0, 180.0], 180.0), pick(&[0.0, 66.0, 80.0, 85.05], 85.0)];
        Self { spread: 10f64.powf(rng.f64() * 8.0 - 5.3), centre, rng }
    }

    fn position(&mut self) -> String {
        let [east, north] = self.centre.map(|at| at + (self.rng.f64() * 2.0 - 1.0) * self.spread);
        let wrapped = (east + 180.0).rem_euclid(360.0) - 180.0;
        let east = if self.rng.u32(..50) == 0 { east.clamp(-180.0, 180.0) } else { wrapped };
        format!("{east} {}", north.clamp(-MAX_LATITUDE, MAX_LATITUDE))
    }

    fn shape(&mut self) -> String {
        let units = [("m", 1.0), ("km", 1000.0), ("mi", 1609.34), ("ft", 0.3048)];
        let ((unit, metres), is_box) = (self.rng.choice(units).unwrap(), self.rng.bool());
        let mut length = || match self.rng.u32(..60) {
            0 => 0.0,
            1 => f64::INFINITY,
            _ => self.spread * METRES_PER_DEGREE * 10f64.powf(self.rng.f64() * 2.0 - 1.3) / metres,
        };
        match is_box {
            true => format!("BYBOX {} {} {unit}", length(), length()),
            false => format!("BYRADIUS {} {unit}", length()),
        }
    }
}

#[test]
fn searches_agree_with_redis() {
    let mut twins = Twins::start();
    for mut region in Twins::rounds(100).map(Region::new) {
        let (size, mut position) = (region.rng.choice([10, 60, 200]).unwrap(), region.position());
        let mut add = String::from("GEOADD places");
        for member in 0..size {
            // Members at one position tie in every search.
            if region.rng.u32(..4) > 0 {
                position = region.position();
            }
            add += &format!(" {position} m{member}");
        }
        for line in ["DEL places", &add, "ZRANGE places 0 -1 WITHSCORES"] {
            twins.run(line);
        }
        for _ in 0..12 {
            let [member, other, count] = [(); 3].map(|()| region.rng.usize(1..size));
            let from = match region.rng.bool() {
                true => format!("FROMMEMBER m{member}"),
                false => format!("FROMLONLAT {}", region.position()),
            };
            let order = region.rng.choice(["", "ASC", "DESC"]).unwrap();
            let counts = [String::new(), format!("COUNT {count}"), format!("COUNT {count} ANY")];
            let count = region.rng.choice(counts).unwrap();
            let query = format!("places {from} {} {order} {count}", region.shape());
            twins.run(&format!("GEOSEARCH {query} WITHDIST"));
            twins.run(&format!("GEOSEARCHSTORE near {query} STOREDIST"));
            twins.run("ZRANGE near 0 -1 WITHSCORES");
            for command in ["GEOPOS", "GEOHASH", "GEODIST"] {
                twins.run(&format!("{command} places m{member} m{other}"));
            }
        }
    }
}
