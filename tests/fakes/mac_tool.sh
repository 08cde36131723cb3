#!/bin/sh
# What React Native and Expo ask of a Mac, apart from its simulators. It is the tool that it is named after.
tool=${0##*/}
echo "asked $tool $*" >>"$HOME/.fake/journal"
case "$tool $*" in
    'xcodebuild -version') echo 'Xcode 26.0' ;;
    'xcodebuild -list'*) echo '{"project": {"name": "App", "schemes": ["App"], "configurations": ["Debug"]}}' ;;
    xcodebuild*-showBuildSettings*)
        echo '[{"target": "App", "buildSettings": {"TARGET_BUILD_DIR": "'"$HOME"'/app/build", "WRAPPER_EXTENSION": "app",
            "FULL_PRODUCT_NAME": "App.app", "EXECUTABLE_FOLDER_PATH": "App.app", "INFOPLIST_PATH": "App.app/Info.plist"}}]'
        ;;
    xcodebuild*)
        printf '    export %s\\=%s\n' PLATFORM_NAME iphonesimulator CONFIGURATION_BUILD_DIR "$HOME/app/build" \
            UNLOCALIZED_RESOURCES_FOLDER_PATH App.app
        ;;
    'xcrun --version' | 'xcrun simctl help' | 'xcrun simctl launch '* | 'xcrun simctl terminate '* | open*) ;;
    'xcrun simctl get_app_container '*) echo "$HOME/app/build/App.app" ;;
    xcrun*) exec "$HOME/bin/xcrun" "$@" ;;
    xcode-select*) echo "$HOME/Xcode.app/Contents/Developer" ;;
    osascript*) echo com.apple.iphonesimulator ;;
    lsappinfo*) echo 'ASN:0x0-0x1-"Simulator":' ;;
    PlistBuddy*) echo example.app ;;
    # The simulator that Simulator.app showed last, which Expo prefers.
    defaults*) cat "$HOME/last-shown" ;;
    *) exit 64 ;;
esac
