//! Names that exist at run time although the declarations do not have them.

use super::{Sdk, model::Side};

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

const BRIDGE_GLOBALS: &str =
    "CGPointMake CGRectMake CGSizeMake NSMakeRange NativeClass ObjCClass UIEdgeInsetsMake interop";

const IOS_GLOBALS: &str = "ObjC ObjCMethod ObjCParam Worker XMLHttpRequest alert \
    cancelAnimationFrame confirm gc prompt requestAnimationFrame require";

const MACOS_GLOBALS: &str = "Buffer NSMakePoint NSMakeRect NSMakeSize NativeObject clearImmediate navigator objc \
    process setImmediate";

const OBJECT_MEMBERS: &str =
    "constructor hasOwnProperty isPrototypeOf propertyIsEnumerable toLocaleString toString valueOf";

const CLASS_MEMBERS: &str = "ObjCExposedMethods ObjCProtocols apply bind call extend length name prototype";

/// `owner` is what NativeScript's own controllers add, and `rootVC` is one of them.
const INSTANCE_MEMBERS: &str = "owner super";

/// A value of one of these types may arrive as a JS string, number or date.
const BRIDGED_TYPES: &str = "NSDate NSDecimalNumber NSMutableString NSNull NSNumber NSObject NSObjectProtocol \
    NSString NSValue NSCopying NSSecureCoding";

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
pub fn has_member(side: Side, name: &str) -> bool {
    let own = match side {
        Side::Static => CLASS_MEMBERS,
        Side::Instance => INSTANCE_MEMBERS,
    };
    name.starts_with('_') || listed(OBJECT_MEMBERS, name) || listed(own, name)
}

pub fn is_bridged(type_name: &str) -> bool {
    listed(BRIDGED_TYPES, type_name)
}

/// A view of NativeScript's own UI layer that the host passes in. Only its ways into UIKit are known.
#[derive(Clone, Copy, Debug)]
pub enum HostView {
    Page,
    Stage,
    Frame,
}

impl HostView {
    pub fn named(name: &str) -> Option<Self> {
        match name {
            "page" => Some(Self::Page),
            "stage" => Some(Self::Stage),
            "frame" => Some(Self::Frame),
            _ => None,
        }
    }

    pub fn native_type(self, member: &str) -> Option<&'static str> {
        match (self, member) {
            (Self::Page, "ios") | (Self::Page | Self::Frame, "viewController") => Some("UIViewController"),
            (Self::Stage, "ios") | (_, "nativeView" | "nativeViewProtected") => Some("UIView"),
            _ => None,
        }
    }
}
