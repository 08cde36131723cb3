//! Plain types. Nothing here touches the machine.

mod caller;
mod chore;
mod claim;
mod conversation;
mod device;
mod history;
mod ids;
mod memory;
mod ownership;
mod process;
mod program;
mod record;
mod request;
mod text;
mod time;
mod version;
mod waiter;

pub use self::caller::{Agent, Caller, Relation};
pub use self::chore::{Chore, ChoreKind, ChoreState};
pub use self::claim::{
    Borrower, Claim, EndReason, Ending, Holder, Keeper, Kept, LiveClaim, Obstacle, Run, StandsFor,
};
pub use self::conversation::{CallEvent, Conversation, ConversationEvent, Moment, Told, ToolCall};
pub use self::device::{
    Boot, Device, Form, Hardware, ListedDevice, ListingCache, Os, Port, State, Status, Trouble,
};
pub use self::history::{Event, EventKind, PastHold, PastPause, PastRequest};
pub use self::ids::{
    BootId, ChoreToken, ClaimId, Class, ClassKind, DeviceId, FileStamp, Label, WaiterId, Workspace,
};
pub use self::memory::{MachineMemory, Megabytes};
pub use self::ownership::{ClaimPeriod, Owner, Ownership, PeriodStart};
pub use self::process::{Job, JobToken, Liveness, PidSpace, Process, ProcessTable};
pub use self::program::{Invocation, Program};
pub use self::record::{
    Blueprint, Creator, DataStamps, DeviceModel, DeviceRecord, Made, ModelChoice, ModelQuery, Recipient,
    SetAside, Traces, UsedBy, WorkspaceId, is_named_like_made, made_name,
};
pub use self::request::{NameGlob, Need, Priority, Request, Supply, Wait};
#[cfg(feature = "sandbox")]
pub(crate) use self::text::serde_as_text;
pub use self::text::{Keep, counted, first_few, folded_name, listed, printable, same_name, shorten};
pub use self::time::{Awake, Now, Timestamp, Ttl, brief, millis, parse_duration};
pub use self::version::{OsRange, Version};
pub use self::waiter::{Pause, Tier, Waiter};
