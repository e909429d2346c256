//! The arguments of GEOSEARCH and of the older GEORADIUS family.

use super::area::{Area, Shape};
use super::grid::point_of;
use super::sphere::Point;
use super::words::{parse_point, parse_unit};
use crate::commands::{Args, CommandError, CommandResult, Options};
use crate::resp::number::parse_double;
use crate::store::sorted_set::{Direction, SortedSet};

/// Which command it is, apart from whether it may store.
#[derive(Clone, Copy, PartialEq)]
pub enum Form {
    Search,
    Radius,
    RadiusByMember,
}

#[derive(Default)]
pub struct Query<'a> {
    centre: Option<Point>,
    is_from_member: bool,
    /// With the metres in its unit.
    shape: Option<(Shape, f64)>,
    pub order: Option<Direction>,
    pub count: Option<usize>,
    /// The first `count` members that are found will do.
    pub takes_any: bool,
    pub with_distance: bool,
    pub with_hash: bool,
    pub with_point: bool,
    pub destination: Option<&'a [u8]>,
    pub stores_distance: bool,
}

impl<'a> Query<'a> {
    /// `set` is the one to search. As in Redis, a member is looked up as soon as it is named.
    pub fn parse(
        args: Args<'a>,
        form: Form,
        may_store: bool,
        set: Option<&SortedSet>,
    ) -> CommandResult<Self> {
        let mut query = Self::default();
        let first_option = match form {
            Form::Search => {
                query.destination = may_store.then_some(args[1]);
                2 + usize::from(may_store)
            }
            Form::Radius => {
                query.centre = Some(parse_point(args, 2)?);
                query.shape = Some(parse_circle(args, 4)?);
                6
            }
            Form::RadiusByMember => {
                query.centre = find_member(set, args[2])?;
                query.shape = set.map(|_| parse_circle(args, 3)).transpose()?;
                5
            }
        };
        let mut options = args.options(first_option);
        while let Some(word) = options.keyword() {
            match &word[..] {
                b"WITHDIST" => query.with_distance = true,
                b"WITHHASH" => query.with_hash = true,
                b"WITHCOORD" => query.with_point = true,
                b"ANY" => query.takes_any = true,
                b"ASC" => query.order = Some(Direction::Ascending),
                b"DESC" => query.order = Some(Direction::Descending),
                b"COUNT" => {
                    let count = usize::try_from(options.int()?).ok().filter(|&count| count > 0);
                    query.count = Some(count.ok_or(CommandError::Fixed("ERR COUNT must be > 0"))?);
                }
                b"STOREDIST" if may_store && form == Form::Search => query.stores_distance = true,
                b"STORE" | b"STOREDIST" if may_store && form != Form::Search => {
                    query.destination = Some(options.value()?);
                    query.stores_distance = word[..] == *b"STOREDIST";
                }
                _ if form == Form::Search => query.parse_area(&word, args, &mut options, set)?,
                _ => return Err(CommandError::SYNTAX),
            }
        }
        query.check(args[0], form)?;
        Ok(query)
    }

    /// An option may be repeated, but not mixed with its alternative.
    fn parse_area(
        &mut self,
        word: &[u8],
        args: Args<'_>,
        options: &mut Options<'_>,
        set: Option<&SortedSet>,
    ) -> CommandResult {
        let mut take = |count: usize| {
            let first = options.position()?;
            (1..count).try_for_each(|_| options.position().map(drop)).map(|()| first)
        };
        match (word, self.shape) {
            (b"FROMMEMBER", _) if self.is_from_member || self.centre.is_none() => {
                (self.centre, self.is_from_member) = (find_member(set, args[take(1)?])?, true);
            }
            (b"FROMLONLAT", _) if !self.is_from_member => {
                self.centre = Some(parse_point(args, take(2)?)?);
            }
            (b"BYRADIUS", None | Some((Shape::Circle { .. }, _))) => {
                self.shape = Some(parse_circle(args, take(2)?)?);
            }
            (b"BYBOX", None | Some((Shape::Box { .. }, _))) => {
                self.shape = Some(parse_box(args, take(3)?)?);
            }
            _ => return Err(CommandError::SYNTAX),
        }
        Ok(())
    }

    fn check(&self, name: &[u8], form: Form) -> CommandResult {
        let is_search = form == Form::Search;
        let lacking = |choices: &[u8]| {
            CommandError::join(&[b"ERR exactly one of ", choices, b" can be specified for ", name])
        };
        Err(if self.destination.is_some() && self.extras() > 0 {
            let what = if is_search { "GEOSEARCHSTORE" } else { "STORE option in GEORADIUS" };
            CommandError::new(format!(
                "ERR {what} is not compatible with WITHDIST, WITHHASH and WITHCOORD options"
            ))
        } else if is_search && self.centre.is_none() && !self.is_from_member {
            lacking(b"FROMMEMBER or FROMLONLAT")
        } else if is_search && self.shape.is_none() {
            lacking(b"BYRADIUS and BYBOX")
        } else if self.takes_any && self.count.is_none() {
            CommandError::Fixed("ERR the ANY argument requires COUNT argument")
        } else {
            return Ok(());
        })
    }

    /// How many things the reply gives about each member, beside its name.
    pub fn extras(&self) -> usize {
        [self.with_distance, self.with_hash, self.with_point].map(usize::from).iter().sum()
    }

    /// The area, and the metres in the unit of the distances. `None` if the centre is a member of a
    /// set that does not exist.
    pub fn area(&self) -> Option<(Area, f64)> {
        let (shape, unit) = self.shape?;
        Some((Area::new(self.centre?, shape, unit), unit))
    }
}

fn find_member(set: Option<&SortedSet>, member: &[u8]) -> CommandResult<Option<Point>> {
    const MISSING: CommandError = CommandError::Fixed("ERR could not decode requested zset member");
    set.map(|set| set.score(member).map(point_of).ok_or(MISSING)).transpose()
}

fn parse_circle(args: Args<'_>, at: usize) -> CommandResult<(Shape, f64)> {
    let radius = parse_double(args[at]).ok_or(CommandError::Fixed("ERR need numeric radius"))?;
    if radius < 0.0 {
        return Err(CommandError::Fixed("ERR radius cannot be negative"));
    }
    Ok((Shape::Circle { radius }, parse_unit(args, at + 1)?))
}

fn parse_box(args: Args<'_>, at: usize) -> CommandResult<(Shape, f64)> {
    let width = parse_double(args[at]).ok_or(CommandError::Fixed("ERR need numeric width"))?;
    let height =
        parse_double(args[at + 1]).ok_or(CommandError::Fixed("ERR need numeric height"))?;
    if width < 0.0 || height < 0.0 {
        return Err(CommandError::Fixed("ERR height or width cannot be negative"));
    }
    Ok((Shape::Box { width, height }, parse_unit(args, at + 2)?))
}
