//! Local time, by the C library's rules: `TZ`, or else `/etc/localtime`.

/// The time since 1970 at which a local clock shows these seconds after midnight, so many days after the
/// day of `unix_seconds`.
pub fn local_time_near(unix_seconds: i64, days: i32, after_midnight: u32) -> Option<i64> {
    // SAFETY: zeros are a valid `tm`, and both calls only read and write the structures that they are given.
    let time = unsafe {
        let mut fields: libc::tm = std::mem::zeroed();
        if libc::localtime_r(&unix_seconds, &mut fields).is_null() {
            return None;
        }
        fields.tm_mday += days;
        fields.tm_hour = (after_midnight / 3600) as i32;
        fields.tm_min = (after_midnight / 60 % 60) as i32;
        fields.tm_sec = (after_midnight % 60) as i32;
        // Whether that is summer time is for the library to work out.
        fields.tm_isdst = -1;
        libc::mktime(&mut fields)
    };
    (time != -1).then_some(time)
}
