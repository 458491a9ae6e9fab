export const quoteName = (...parts: string[]) =>
  parts.map((part) => `\`${part.replaceAll("`", "``")}\``).join(".");

export const quoteText = (text: string) => `'${text.replace(/[\\']/g, "\\$&")}'`;
