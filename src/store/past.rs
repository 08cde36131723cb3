//! Reading a period's requests and pauses back from the history.

use std::collections::HashMap;
use std::rc::Rc;

use rusqlite::{Row, named_params};

use super::columns::{Json, Millis};
use super::tx::Tx;
use crate::error::Result;
use crate::model::{Class, Need, PastHold, PastPause, PastRequest, Timestamp, Wait, WaiterId};

/// How long a claim has been held. A live one that no process holds counts only up to its deadline.
pub(super) const HELD_MS: &str =
    "coalesce(held_ms, iif(holder IS NULL, min(expires_at, :now), :now) - created_at)";

/// One claim, as a request with that one hold.
struct GrantedClaim {
    request_id: Option<WaiterId>,
    class: Class,
    request: PastRequest,
}

/// The needs that have been read so far, by their JSON.
type KnownNeeds = HashMap<String, Option<Rc<[Need]>>>;

impl Tx<'_> {
    /// The requests that held or waited for a device at some time since `since`, but for those still waiting.
    pub fn past_requests(&self, since: Timestamp, now: Timestamp) -> Result<Vec<PastRequest>> {
        let sql = format!(
            "SELECT request_id, class, needs, priority, passed_rank NOT NULL, wait_limit_ms, created_at, waited_ms,
                    udid, {HELD_MS}, ended_at IS NULL
             FROM claims WHERE seq >= :first AND coalesce(ended_at >= :since, true) ORDER BY seq"
        );
        let values =
            named_params! { ":first": self.first_claim_live_since(since)?, ":since": since, ":now": now };
        let mut known = KnownNeeds::new();
        let mut requests = group(self.rows(&sql, values, |row| read_claim(row, &mut known))?);
        requests.append(&mut self.requests_given_up(since)?);
        Ok(requests)
    }

    fn requests_given_up(&self, since: Timestamp) -> Result<Vec<PastRequest>> {
        let sql =
            "SELECT detail -> 'needs', detail ->> 'priority', detail ->> 'since', detail ->> 'waited_ms'
                   FROM events WHERE kind = 'gave_up' AND at >= :since";
        let read = |row: &Row| {
            let needs: Vec<String> = row.get::<_, Json<_>>(0).ok()?.0;
            let arrived: Timestamp = row.get::<_, String>(2).ok()?.parse().ok()?;
            let waited = row.get::<_, Millis>(3).ok()?.0;
            // A name with a comma in it can't be read back, but its class can.
            let read_need =
                |text: &String| text.parse().or_else(|_| text.split(',').next().unwrap_or("").parse()).ok();
            Some(PastRequest {
                needs: needs.iter().map(read_need).collect::<Option<_>>()?,
                has_known_needs: true,
                priority: row.get(1).unwrap_or_default(),
                passed_others: false,
                limit: Wait(waited),
                arrived,
                left_queue: arrived + waited,
                holds: Vec::new(),
            })
        };
        Ok(self
            .rows(sql, named_params! { ":since": since }, |row| Ok(read(row)))?
            .into_iter()
            .flatten()
            .collect())
    }

    /// Every pause on record. One that is still in force lasts until `now`.
    pub fn past_pauses(&self, now: Timestamp) -> Result<Vec<PastPause>> {
        let sql = "SELECT class, at, resumed_at FROM (
                       SELECT kind, class, at, lead(at, 1, :now) OVER (PARTITION BY class ORDER BY seq) AS resumed_at
                       FROM events WHERE kind IN ('paused', 'resumed'))
                   WHERE kind = 'paused'";
        self.rows(sql, named_params! { ":now": now }, |row| {
            Ok(PastPause { class: row.get(0)?, during: row.get(1)?..row.get(2)? })
        })
    }
}

fn read_claim(row: &Row, known: &mut KnownNeeds) -> rusqlite::Result<GrantedClaim> {
    let (class, granted): (Class, Timestamp) = (row.get(1)?, row.get(6)?);
    let needs = row.get::<_, Option<String>>(2)?.and_then(|json| {
        let parse = |json: &String| serde_json::from_str::<Vec<Need>>(json).ok().map(Rc::from);
        known.entry(json).or_insert_with_key(parse).clone()
    });
    let request = PastRequest {
        has_known_needs: needs.is_some(),
        needs: needs.unwrap_or_else(|| Rc::from([Need::any(class.clone())])),
        priority: row.get(3).unwrap_or_default(),
        passed_others: row.get(4)?,
        limit: row.get::<_, Option<Millis>>(5)?.map_or(Wait::FOREVER, |limit| Wait(limit.0)),
        arrived: granted - row.get::<_, Millis>(7)?.0,
        left_queue: granted,
        holds: vec![PastHold {
            device: row.get(8)?,
            length: row.get::<_, Millis>(9)?.0,
            is_live: row.get(10)?,
        }],
    };
    Ok(GrantedClaim { request_id: row.get(0)?, class, request })
}

/// Joins the claims that were granted together. They are next to each other, in the order of the needs.
fn group(claims: Vec<GrantedClaim>) -> Vec<PastRequest> {
    let (mut requests, mut claims) = (Vec::with_capacity(claims.len()), claims.into_iter());
    while let Some(GrantedClaim { request_id, class, mut request }) = claims.next() {
        let others = request.needs.len().saturating_sub(1);
        let is_same_grant = |other: &GrantedClaim| {
            other.request_id == request_id && other.request.left_queue == request.left_queue
        };
        if claims.as_slice().get(..others).is_some_and(|others| others.iter().all(is_same_grant)) {
            request.holds.extend(claims.by_ref().take(others).flat_map(|other| other.request.holds));
        } else {
            // Some of the request's claims ended before the period.
            request.needs = Rc::from([Need::any(class)]);
        }
        requests.push(request);
    }
    requests
}
