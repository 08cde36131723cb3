//! Which of the caller's own simulators each word of a command means.

use super::call::{Action, Purpose, Wish, with_id};
use crate::model::{Device, Form, listed, same_name};

/// One of the caller's own.
pub struct Simulator<'a> {
    pub device: &'a Device,
    pub is_up: bool,
    /// The model that it has been asked for as, in this job.
    pub stands_for: Option<String>,
}

#[derive(Default)]
pub struct Aimed {
    /// The position of an argument, and the words that take its place.
    pub replacements: Vec<(usize, Vec<String>)>,
    /// Each simulator that is used, by its position among the caller's, with the model that it was asked for as.
    pub uses: Vec<(usize, Option<String>)>,
    pub notes: Vec<String>,
    /// Whether there is nothing left for the real tool to do.
    pub is_done: bool,
}

/// Why a command is not run.
pub struct Refused {
    pub at: usize,
    pub why: String,
}

/// The kind of device that a model's name begins with.
pub fn family(name: &str) -> Option<Form> {
    let families = [
        ("iphone", Form::Phone),
        ("ipod", Form::Phone),
        ("ipad", Form::Tablet),
        ("apple watch", Form::Watch),
        ("apple tv", Form::Tv),
        ("apple vision", Form::Headset),
    ];
    let name = name.trim().to_lowercase();
    families.into_iter().find(|(start, _)| name.starts_with(start)).map(|(_, form)| form)
}

impl Simulator<'_> {
    /// Whether it is just what is wished for, and no stand-in for it.
    pub fn is_exactly(&self, wish: &Wish) -> bool {
        let is_named = |name: &str| same_name(name, &self.device.name) || self.is_model(name);
        match wish {
            Wish::Booted | Wish::All => true,
            Wish::Id(id) => same_name(id, self.device.id.as_str()),
            Wish::Like { name, .. } => self.has_os_of(wish) && name.as_deref().is_none_or(is_named),
        }
    }

    fn is_model(&self, name: &str) -> bool {
        self.device.model().is_some_and(|model| same_name(model, name))
    }

    fn has_os_of(&self, wish: &Wish) -> bool {
        let Wish::Like { platform, os, .. } = wish else { return true };
        platform.is_none_or(|platform| Some(platform) == self.device.os)
            && os.is_none_or(|range| range.contains(self.device.version))
    }
}

/// `is_off_limits` says why the caller must keep off the device with an id, if it must. `others` are all the
/// simulators that are known.
pub fn aim(
    action: &Action,
    words: &[String],
    own: &[Simulator],
    others: &[Device],
    is_off_limits: &dyn Fn(&str) -> Option<String>,
) -> Result<Aimed, Refused> {
    let mut aimed = Aimed::default();
    // Those that can be met exactly choose first.
    let mut wishes = Vec::from_iter(&action.wishes);
    wishes.sort_by_key(|(_, wish)| !own.iter().any(|it| it.is_exactly(wish) && names_one(wish)));
    for (at, wish) in wishes {
        let refuse = |why: String| Refused { at: *at, why };
        let chosen = match wish {
            _ if action.purpose == Purpose::Manage => {
                let why = "simulators are made and deleted by simbroker here; for more, give `simbroker run` a --need for each";
                return Err(refuse(why.to_owned()));
            }
            Wish::Id(id) => match own.iter().position(|it| it.is_exactly(wish)) {
                Some(chosen) => vec![(chosen, None)],
                None => is_off_limits(id).map_or(Ok(Vec::new()), |why| Err(refuse(why)))?,
            },
            Wish::All => {
                let is_concerned = |at: &usize| own[*at].is_up || action.purpose != Purpose::ShutDown;
                let chosen: Vec<_> = (0..own.len()).filter(is_concerned).map(|at| (at, None)).collect();
                aimed.is_done = chosen.is_empty() && action.wishes.len() == 1;
                aimed.replacements.extend(chosen.is_empty().then(|| (*at, Vec::new())));
                chosen
            }
            Wish::Booted if own.is_empty() => return Err(refuse("you hold no simulator".to_owned())),
            Wish::Booted => vec![(own.iter().position(|it| it.is_up).unwrap_or(0), None)],
            Wish::Like { name, .. } => match like(wish, own, &aimed.uses) {
                Ok(chosen) => vec![chosen],
                Err(_) if action.purpose == Purpose::Build => Vec::new(),
                // It may be a phone's name, or no device at all, which the real tool knows best.
                Err(_) if name.as_deref().is_some_and(|name| is_unknown(name, others)) => Vec::new(),
                Err(why) => return Err(refuse(why)),
            },
        };
        let ids: Vec<_> = chosen.iter().map(|(chosen, _)| own[*chosen].device.id.to_string()).collect();
        match (&ids[..], wish) {
            ([], _) | (_, Wish::Id(_)) => {}
            ([id], _) if action.purpose.is_of_xcodebuild() => {
                aimed.replacements.push((*at, vec![with_id(&words[*at], id)]));
            }
            _ => aimed.replacements.push((*at, ids)),
        }
        for (chosen, model) in &chosen {
            let simulator = &own[*chosen];
            aimed.is_done |= action.purpose == Purpose::Boot && simulator.is_up;
            // Snapshot tests depend on the model.
            if let Some(asked) =
                model.as_ref().filter(|it| action.purpose.is_of_xcodebuild() && !simulator.is_model(it))
            {
                let own = simulator.device.model().unwrap_or(&simulator.device.name);
                aimed.notes.push(format!("using your own {own} in place of {asked}"));
            }
        }
        aimed.uses.extend(chosen);
    }
    Ok(aimed)
}

fn names_one(wish: &Wish) -> bool {
    !matches!(wish, Wish::Like { name: None, .. })
}

fn is_unknown(name: &str, others: &[Device]) -> bool {
    family(name).is_none() && !others.iter().any(|device| same_name(&device.name, name))
}

/// One simulator stands in for one model, so that a matrix of models can't pass on one device.
fn like(
    wish: &Wish,
    own: &[Simulator],
    taken: &[(usize, Option<String>)],
) -> Result<(usize, Option<String>), String> {
    let Wish::Like { name, .. } = wish else { return Err(String::new()) };
    let free = || {
        own.iter()
            .enumerate()
            .filter(|(at, it)| it.has_os_of(wish) && taken.iter().all(|(other, _)| other != at))
    };
    let by_own_name = free().find(|(_, it)| {
        name.as_ref().is_none_or(|name| same_name(name, &it.device.name) && !it.is_model(name))
    });
    if let Some((at, _)) = by_own_name {
        return Ok((at, None));
    }
    let held = listed(own.iter().map(|it| it.device.kind().unwrap_or_else(|| it.device.to_string())));
    let no_match = format!(
        "this needs another simulator than you have ({}); ask `simbroker run` for it with --name and --os, or \
         with a --need for each device",
        if held.is_empty() { "none" } else { &held }
    );
    let Some((name, form)) = name.as_ref().and_then(|name| Some((name, family(name)?))) else {
        return Err(no_match);
    };
    let of_family = || free().filter(|(_, it)| it.device.hardware.form == form);
    let may_stand_in = |it: &Simulator| it.stands_for.as_ref().is_none_or(|model| same_name(model, name));
    let best = of_family()
        .filter(|(_, it)| may_stand_in(it))
        .min_by_key(|(_, it)| (it.stands_for.is_none(), !it.is_model(name)));
    match (best, of_family().find_map(|(_, it)| it.stands_for.as_ref())) {
        (Some((at, _)), _) => Ok((at, Some(name.clone()))),
        (None, Some(other)) => Err(format!(
            "this job has asked for {other} and now for {name}, and one simulator can't count as both; give \
             `simbroker run` a --need for each model, or a run of its own"
        )),
        (None, None) => Err(no_match),
    }
}
