//! Names that exist at run time although the declarations do not have them.

use super::index::{Side, Type};
use crate::sandbox::Sdk;

const JS_GLOBALS: &str = "AbortController AbortSignal AggregateError Array ArrayBuffer Atomics BigInt \
    BigInt64Array BigUint64Array Blob Boolean BroadcastChannel CustomEvent DOMException DataView Date Error \
    EvalError Event EventTarget File FileReader FinalizationRegistry Float16Array Float32Array Float64Array \
    FormData Function Headers Infinity Int16Array Int32Array Int8Array Intl Iterator JSON Map Math \
    MessageChannel NaN Number Object Promise Proxy RangeError ReadableStream ReferenceError Reflect RegExp \
    Request Response Set SharedArrayBuffer String Symbol SyntaxError TextDecoder TextEncoder TransformStream \
    TypeError URIError URL URLPattern URLSearchParams Uint16Array Uint32Array Uint8Array Uint8ClampedArray \
    WeakMap WeakRef WeakSet WebAssembly WebSocket WritableStream arguments atob btoa clearInterval \
    clearTimeout console crypto decodeURI decodeURIComponent encodeURI encodeURIComponent escape eval fetch \
    isFinite isNaN parseFloat parseInt performance queueMicrotask setInterval setTimeout structuredClone \
    undefined unescape";

const BRIDGE_GLOBALS: &str = "NativeClass ObjCClass interop";

const IOS_GLOBALS: &str = "ObjC ObjCMethod ObjCParam Worker XMLHttpRequest alert \
    cancelAnimationFrame confirm gc prompt requestAnimationFrame require";

const MACOS_GLOBALS: &str = "Buffer CGPointMake CGRectMake CGSizeMake NSMakePoint NSMakeRange NSMakeRect \
    NSMakeSize NativeObject UIEdgeInsetsMake clearImmediate navigator objc process setImmediate";

/// C has these as inline functions, so the iOS runtime defines them itself.
pub const IOS_DECLARATIONS: &str = "
    declare function CGPointMake(x, y): CGPoint;
    declare function CGRectMake(x, y, width, height): CGRect;
    declare function CGSizeMake(width, height): CGSize;
    declare function NSMakeRange(location, length): NSRange;
    declare function UIEdgeInsetsMake(top, left, bottom, right): UIEdgeInsets;";

/// JavaScript classes whose name is also Swift's for a Foundation class.
pub const SWIFT_HOMONYMS: [&str; 9] =
    ["Array", "Date", "Error", "Number", "Object", "Proxy", "Set", "String", "URL"];

const OBJECT_MEMBERS: &str =
    "constructor hasOwnProperty isPrototypeOf propertyIsEnumerable toLocaleString toString valueOf";

const FUNCTION_MEMBERS: &str = "apply async bind call length name prototype";

const CLASS_MEMBERS: &str = "ObjCExposedMethods ObjCProtocols extend";

/// `owner` is what NativeScript's own controllers add, and `rootVC` is one of them.
const INSTANCE_MEMBERS: &str = "owner super";

/// Any object can be declared as one of these, even one that is plain JavaScript.
const VAGUE_TYPES: &str = "NSCopying NSNull NSObject NSObjectProtocol NSSecureCoding NSValue";

/// The runtime converts between each JavaScript type and its class, and the declarations don't reliably
/// tell which of the two a call returns. So a value of either has the members of both.
const CONVERTED_TYPES: [(&str, &str, &str); 3] = [
    (
        "string",
        "NSString",
        "at charAt charCodeAt codePointAt concat endsWith includes indexOf isWellFormed lastIndexOf length \
         localeCompare match matchAll normalize padEnd padStart repeat replace replaceAll search slice split \
         startsWith substr substring toLocaleLowerCase toLocaleUpperCase toLowerCase toUpperCase toWellFormed \
         trim trimEnd trimLeft trimRight trimStart",
    ),
    ("number", "NSNumber", "toExponential toFixed toPrecision"),
    (
        "Date",
        "NSDate",
        "getDate getDay getFullYear getHours getMilliseconds getMinutes getMonth getSeconds getTime \
         getTimezoneOffset getUTCDate getUTCDay getUTCFullYear getUTCHours getUTCMilliseconds getUTCMinutes \
         getUTCMonth getUTCSeconds getYear setDate setFullYear setHours setMilliseconds setMinutes setMonth \
         setSeconds setTime setUTCDate setUTCFullYear setUTCHours setUTCMilliseconds setUTCMinutes setUTCMonth \
         setUTCSeconds toDateString toISOString toJSON toLocaleDateString toLocaleTimeString toTimeString \
         toUTCString",
    ),
];

/// The members that NativeScript's views share with UIKit's views and controllers.
const SHARED_VIEW_MEMBERS: &str = "accessibilityHint accessibilityIdentifier accessibilityIgnoresInvertColors \
    accessibilityLabel accessibilityLanguage accessibilityValue backgroundColor class hidden loadView";

fn listed(list: &str, name: &str) -> bool {
    list.split(' ').any(|listed| listed == name)
}

pub fn has_global(sdk: Sdk, name: &str) -> bool {
    let platform = match sdk {
        Sdk::Ios => IOS_GLOBALS,
        Sdk::Macos => MACOS_GLOBALS,
    };
    name.starts_with("__") || [JS_GLOBALS, BRIDGE_GLOBALS, platform].iter().any(|list| listed(list, name))
}

/// A leading underscore marks a private API or the runtime's own bookkeeping.
pub fn has_member(owner: &Type, side: Side, name: &str) -> bool {
    let is_converted =
        || CONVERTED_TYPES.iter().any(|(_, class, members)| owner.is_a(class) && listed(members, name));
    name.starts_with('_')
        || listed(OBJECT_MEMBERS, name)
        || match side {
            Side::Static => listed(CLASS_MEMBERS, name) || function_has(name),
            Side::Instance => listed(INSTANCE_MEMBERS, name) || is_converted(),
        }
}

pub fn function_has(name: &str) -> bool {
    name.starts_with('_') || listed(OBJECT_MEMBERS, name) || listed(FUNCTION_MEMBERS, name)
}

pub fn is_vague(type_name: &str) -> bool {
    listed(VAGUE_TYPES, type_name)
}

/// The class that the runtime converts a JavaScript type to.
pub fn class_for(js_type: &str) -> Option<&'static str> {
    CONVERTED_TYPES.iter().find(|converted| converted.0 == js_type).map(|converted| converted.1)
}

/// A view of NativeScript's own UI layer, which the host app puts in a snippet's scope.
#[derive(Clone, Copy, Debug, PartialEq, strum::EnumString, strum::Display)]
#[strum(serialize_all = "lowercase")]
pub enum HostView {
    Page,
    Stage,
    Frame,
}

impl HostView {
    /// The members that lead into UIKit, each with its class.
    pub fn native_members(self) -> impl Iterator<Item = (&'static str, &'static str)> {
        let own: &[_] = match self {
            Self::Stage => &[("ios", "UIView")],
            Self::Page => &[("ios", "UIViewController"), ("viewController", "UIViewController")],
            Self::Frame => &[("viewController", "UIViewController")],
        };
        own.iter().copied().chain([("nativeView", "UIView"), ("nativeViewProtected", "UIView")])
    }

    /// Whether it has this member of UIKit's too.
    pub fn shares(self, member: &str) -> bool {
        listed(SHARED_VIEW_MEMBERS, member) || (self == Self::Page && member == "frame")
    }
}
