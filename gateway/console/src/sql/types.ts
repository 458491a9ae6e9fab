import type { Column } from "../api/types";

export const isNumeric = ({ type }: Column) => /^((tiny|small|big)?int|float|double|decimal)/.test(type);
