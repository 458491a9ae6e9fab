def verdict(figure: str, target: str, is_met: bool) -> None:
    print(f"{figure} (target: {target}, {'met' if is_met else 'MISSED'})", flush=True)


def require_equal(what: str, ours: object, duckdbs: object) -> None:
    if ours != duckdbs:
        raise SystemExit(f"{what} differs.\nCubegate: {ours}\nDuckDB: {duckdbs}")
