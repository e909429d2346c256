//! The area of a search: which cells to look in, and which points lie within it.
//!
//! Unsorted results come in the order of the cells, and ANY stops part of the way through them.
//! So the cells are those that Redis looks in, in its order.

use smallvec::SmallVec;

use super::grid::{Cell, FINEST_LEVEL, LATITUDES, LONGITUDES};
use super::sphere::{EARTH_RADIUS, Point, RADIANS_PER_DEGREE, between_latitudes, distance};

/// Steps to the east and north: the middle, N, S, E, W, NE, NW, SE and SW.
const NEIGHBOURS: [(i32, i32); 9] =
    [(0, 0), (0, 1), (0, -1), (1, 0), (-1, 0), (1, 1), (-1, 1), (1, -1), (-1, -1)];

#[derive(Clone, Copy)]
pub enum Shape {
    Circle { radius: f64 },
    Box { width: f64, height: f64 },
}

pub struct Area {
    centre: Point,
    is_box: bool,
    /// Metres from the centre to the east, to the north, and to the farthest point.
    half_width: f64,
    half_height: f64,
    reach: f64,
    /// No point within differs from the centre by more degrees than these.
    max_longitude_gap: f64,
    max_latitude_gap: f64,
}

impl Area {
    /// `unit` is the metres in one of the shape's units.
    pub fn new(centre: Point, shape: Shape, unit: f64) -> Self {
        let (half_width, half_height, reach) = match shape {
            Shape::Circle { radius } => (radius, radius, radius),
            Shape::Box { width, height } => {
                let (east, north) = (width / 2.0, height / 2.0);
                (east, north, (east * east + north * north).sqrt())
            }
        };
        let [half_width, half_height, reach] = [half_width, half_height, reach].map(|it| it * unit);
        let latitude_gap = half_height / EARTH_RADIUS / RADIANS_PER_DEGREE;
        // A degree of longitude is shortest on the parallel that is nearest to a pole.
        let polemost = (centre.latitude.abs() + latitude_gap).min(LATITUDES.0);
        let half_angle = (half_width / EARTH_RADIUS / 2.0).min(std::f64::consts::FRAC_PI_2);
        let half_sine = half_angle.sin() / (polemost * RADIANS_PER_DEGREE).cos();
        let longitude_gap = 2.0 * half_sine.min(1.0).asin() / RADIANS_PER_DEGREE;
        let allow_for_rounding = |degrees: f64| degrees * 1.0001 + 1e-9;
        Self {
            centre,
            is_box: matches!(shape, Shape::Box { .. }),
            half_width,
            half_height,
            reach,
            max_longitude_gap: allow_for_rounding(longitude_gap),
            max_latitude_gap: allow_for_rounding(latitude_gap),
        }
    }

    /// The metres from the centre to `point`, if that lies within the area.
    #[inline]
    pub fn distance_to(&self, point: Point) -> Option<f64> {
        let Self { centre, half_width, half_height, .. } = *self;
        // Most points of the cells are outside, and this tells so without trigonometry.
        let gap = (point.longitude - centre.longitude).abs();
        if (gap.min(360.0 - gap) > self.max_longitude_gap)
            | ((point.latitude - centre.latitude).abs() > self.max_latitude_gap)
        {
            return None;
        }
        if !self.is_box {
            return Some(distance(centre, point)).filter(|&metres| metres <= self.reach);
        }
        // A box's width is measured at the point's own latitude.
        let is_inside = between_latitudes(point.latitude, centre.latitude) <= half_height
            && distance(point, Point { longitude: centre.longitude, ..point }) <= half_width;
        is_inside.then(|| distance(centre, point))
    }

    /// The centre's cell, and those of its neighbours that the area reaches into.
    pub fn cells(&self) -> SmallVec<[Cell; 9]> {
        let [west, east, south, north] = self.bounds();
        let columns = |cell: Cell| LONGITUDES.span(cell.column, cell.level);
        let rows = |cell: Cell| LATITUDES.span(cell.row, cell.level);
        let mut middle = Cell::around(self.centre, self.level());
        let falls_short = rows(middle.neighbour(0, 1)).end < north
            || rows(middle.neighbour(0, -1)).start > south
            || columns(middle.neighbour(1, 0)).end < east
            || columns(middle.neighbour(-1, 0)).start > west;
        if falls_short && middle.level > 1 {
            middle = Cell::around(self.centre, middle.level - 1);
        }
        let (columns, rows) = (columns(middle), rows(middle));
        let is_out_of_reach = |(to_east, to_north): (i32, i32)| {
            to_east < 0 && columns.start < west
                || to_east > 0 && columns.end > east
                || to_north < 0 && rows.start < south
                || to_north > 0 && rows.end > north
        };
        let steps = NEIGHBOURS.into_iter().filter(|&to| middle.level == 1 || !is_out_of_reach(to));
        let mut cells: SmallVec<_> =
            steps.map(|(east, north)| middle.neighbour(east, north)).collect();
        // With two columns and two rows, the neighbours on opposite sides are the same cell.
        cells.dedup();
        cells
    }

    /// The finest level at which three cells are likely to span the area.
    fn level(&self) -> u32 {
        const HALF_EQUATOR: f64 = 20_037_726.37;
        if self.reach == 0.0 {
            return FINEST_LEVEL;
        }
        let doubled = std::iter::successors(Some(self.reach), |metres| Some(metres * 2.0));
        let doublings = doubled.take_while(|&metres| metres < HALF_EQUATOR).count() as u32;
        // Cells get narrower towards the poles.
        let latitude = self.centre.latitude.abs();
        let coarser = 1 + u32::from(latitude > 66.0) + u32::from(latitude > 80.0);
        doublings.saturating_sub(coarser).clamp(1, FINEST_LEVEL)
    }

    /// The degrees of the western, eastern, southern and northern edge. They do not wrap around.
    fn bounds(&self) -> [f64; 4] {
        let Point { longitude, latitude } = self.centre;
        let height = self.half_height / EARTH_RADIUS / RADIANS_PER_DEGREE;
        let polemost = if latitude < 0.0 { latitude - height } else { latitude + height };
        let radians = self.half_width / EARTH_RADIUS / (polemost * RADIANS_PER_DEGREE).cos();
        let width = radians / RADIANS_PER_DEGREE;
        [longitude - width, longitude + width, latitude - height, latitude + height]
    }
}
