// Light or dark: as the reader chose last, or else as the system has it.

import { useEffect, useState } from "preact/hooks";

const KEY = "holdup-theme";

/** A browser can deny a page its storage. */
function stored(theme?: string): string | null {
  try {
    if (theme) localStorage.setItem(KEY, theme);
    return localStorage.getItem(KEY);
  } catch {
    return null;
  }
}

export function useDark(): [boolean, (isDark: boolean) => void] {
  const usual = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
  const [theme, setTheme] = useState(() => stored() ?? usual);
  useEffect(() => {
    document.documentElement.dataset.theme = theme;
    dispatchEvent(new Event("theme"));
  }, [theme]);
  const choose = (isDark: boolean): void => {
    const chosen = isDark ? "dark" : "light";
    setTheme(chosen);
    stored(chosen);
  };
  return [theme === "dark", choose];
}
