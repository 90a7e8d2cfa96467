// Times in the site's zone, which need not be the browser's. A time is in Unix seconds.

const MINUTE = 60;
const HOUR = 3600;
export const DAY = 86400;
const TICK_STEPS = [10, 30, MINUTE, 120, 300, 900, 1800, HOUR, 3 * HOUR, 6 * HOUR, 12 * HOUR, DAY, 2 * DAY, 7 * DAY, 14 * DAY];

export function duration(seconds) {
  const minutes = Math.round(seconds / MINUTE);
  if (seconds < MINUTE) return `${Math.round(seconds)} s`;
  if (minutes < 60) return `${minutes} min`;
  return `${Math.floor(minutes / 60)} h` + (minutes % 60 ? ` ${String(minutes % 60).padStart(2, "0")} min` : "");
}

export function clock(timeZone) {
  const format = (options, locale = "en-GB") => {
    const formatter = new Intl.DateTimeFormat(locale, { timeZone, ...options });
    return (time) => formatter.format(1000 * time);
  };
  const isoLike = format({ dateStyle: "short", timeStyle: "medium" }, "sv-SE");
  const toField = (time) => isoLike(time).replace(" ", "T");
  const offset = (time) => Date.parse(`${toField(time)}Z`) / 1000 - Math.floor(time);
  const fromLocal = (local) => local - offset(local - offset(local));
  const day = format({ weekday: "short", day: "numeric" });
  const [minute, second] = ["short", "medium"].map((timeStyle) => format({ timeStyle }));
  const date = format({ weekday: "short", day: "numeric", month: "short" });

  return {
    toField,
    fromField: (text) => fromLocal(Date.parse(`${text}Z`) / 1000),
    describe: (time, withSeconds) => `${date(time)}, ${(withSeconds ? second : minute)(time)}`,

    // At most `count` round times within a range, each with its text.
    ticks(start, end, count) {
      const step = TICK_STEPS.find((each) => (end - start) / each <= count) ?? TICK_STEPS.at(-1);
      const ticks = [];
      for (let local = Math.ceil((start + offset(start)) / step) * step; fromLocal(local) < end; local += step) {
        const time = fromLocal(local);
        ticks.push([time, (local % DAY === 0 ? day : step < MINUTE ? second : minute)(time)]);
      }
      return ticks;
    },
  };
}
