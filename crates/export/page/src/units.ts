// Figures as the terminal reports print them.

const UNITS = [
  [1e9, "s"],
  [1e6, "ms"],
  [1e3, "µs"],
] as const;

export function duration(ns: number | null): string {
  if (ns === null) return "–";
  const unit = UNITS.find(([size]) => ns >= size * 0.9995);
  if (!unit) return `${Math.round(ns)} ns`;
  const value = ns / unit[0];
  return `${value.toFixed(Number(value < 99.95) + Number(value < 9.995))} ${unit[1]}`;
}

export function count(value: number): string {
  return value.toLocaleString("en");
}

export function counted(value: number, one: string, many = `${one}s`): string {
  return `${count(value)} ${value === 1 ? one : many}`;
}

export function percent(part: number, whole: number): string {
  const share = (100 * part) / Math.max(whole, 1);
  if (share > 0 && share < 1) return "<1%";
  return share > 99 && part < whole ? ">99%" : `${share.toFixed(0)}%`;
}

/** Keeps the end of a name, where C++ and Rust have the function's own. */
export function tail(name: string, letters: number): string {
  if (name.length <= letters) return name;
  const kept = Math.max(letters - 1, 1);
  const bare = [...name.replace(/(\w)<.*>/, "$1<…>")];
  return (bare.length <= letters ? bare : ["…", ...bare.slice(-kept)]).join("");
}
