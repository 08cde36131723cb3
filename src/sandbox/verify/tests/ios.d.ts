interface NSObjectProtocol { respondsToSelector(selector: string): boolean; }
declare class NSObject implements NSObjectProtocol {
  static alloc(): NSObject;
  static new(): NSObject;
  init(): this;
}
declare class NSString extends NSObject { static stringWithString(text: string): NSString; }
declare class NSDate extends NSObject { static date(): NSDate; static readonly now: Date; }
declare class NSError extends NSObject { readonly code: number; }
declare class NSArray<T> extends NSObject {
  static arrayWithObjects<T>(firstObj: any): NSArray<T>;
  readonly count: number;
}
declare class NSFileManager extends NSObject {
  static readonly defaultManager: NSFileManager;
  removeItemAtPathError(path: string, error?: interop.Reference<NSError>): boolean;
  syncWithCompletion(done: (p1: NSError | null) => void | null): void;
}
interface NSCoding { initWithCoder?(coder: any): NSCoding; }
interface CGSize { width: number; height: number; }
declare var CGSize: interop.StructType<CGSize>;

declare class UIView extends NSObject implements NSCoding {
  readonly size: CGSize;
  readonly superview: UIView | null;
  readonly subviews: NSArray<UIView>;
  tag: number;
  onTap: () => void;
  readonly gauge: UIGauge;
  readonly payload: NSObject;
  hidden: boolean;
  addSubview(view: UIView): void;
  /** @since 26.0 */
  shimmer(): void;
  /** @since 19.0 */
  sheen: number;
  /** @since 26.0 */
  tint: number;
  /**
   * @since 2.0
   * @deprecated 13.0
   */
  oldStyle: number;
  /** @deprecated 100000 */
  fading: number;
}
interface UITextual { selectAll(): void; }
declare var UITextual: { prototype: UITextual; };
declare class UILabel extends UIView implements UITextual {
  text: string;
  tint: number;
  /** @since 26.0 */
  hidden: boolean;
}
interface UIGauge extends NSObjectProtocol { level: number; }
declare class UIViewController extends NSObject {
  view: UIView;
  readonly shownChild: UIViewController;
  showChildAnimated(child: UIViewController, animated: boolean): void;
}
declare class UIDevice extends NSObject {
  static readonly currentDevice: UIDevice;
  readonly systemVersion: string;
}
/** @since 26 */
declare class UIGlass extends NSObject { static glass(): UIGlass; }
declare class UIOrphan extends UIUndeclared {}
declare const enum UIBarStyle { Plain = 0, Raised = 1 }
declare const enum CGShade { kCGShadeDark = 0 }
declare function UIMainView(): UIView;
declare function dispatch_async(queue: any, block: () => void): void;
interface UITableDelegate extends NSObjectProtocol {
  tableDidSelectRowAtIndexPath?(table: UITable, path: any): void;
  numberOfSectionsInTable?(table: UITable): number;
}
declare var UITableDelegate: { prototype: UITableDelegate; };
declare class UITable extends UIView { delegate: UITableDelegate; dataSource: NSObject; }
