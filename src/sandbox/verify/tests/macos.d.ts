declare class NSObject extends NativeObject {
  static new<This extends abstract new (...args: any) => any>(this: This): InstanceType<This>;
}
declare class NSWindow extends NSObject {
  static spare<This extends abstract new (...args: any) => any>(this: This): InstanceType<This>;
  get screen(): NSScreen;
  set screen(value: NSScreen | string);
}
declare class NSScreen extends NSObject {
  readonly depth: number;
}
declare const NSScreen: number;
declare const NSBarStyle: {
  Plain: 0,
  Raised: 1,
};
// The rest is not valid TypeScript, in the ways that the generator's output is not.
declare class packed_bits {
  : number;
  stamp: volatile struct Wide;
  mode: interop.Enum<typeof packed_bits::(unnamed at /include/bits.h:3:5)>;
}
type either =
  | { : string | null };
declare function delete(p1: number): number;
declare function NSScreenFor(in: number, function: (p1: number) => void): NSScreen;
