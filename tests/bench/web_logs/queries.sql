-- Q1
SELECT COUNT(*) FROM requests WHERE url LIKE '%garden%';
-- Q2
SELECT host, COUNT(*) AS hits, SUM(bytes_sent) FROM requests WHERE country = 'DE' GROUP BY host ORDER BY hits DESC, host LIMIT 10;
-- Q3
SELECT url, COUNT(*) AS hits FROM requests WHERE browser <> 'Firefox' GROUP BY url ORDER BY hits DESC, url LIMIT 10;
-- Q4
SELECT country, COUNT(DISTINCT visitor_id) FROM requests WHERE browser <> 'Firefox' GROUP BY country ORDER BY country;
-- Q5
SELECT os, COUNT(DISTINCT ip), COUNT(DISTINCT session_id), AVG(latency_ms) FROM requests WHERE country <> 'DE' GROUP BY os ORDER BY os;
-- Q6
SELECT search_phrase, COUNT(*) AS hits FROM requests WHERE search_phrase <> '' AND country <> 'DE'
GROUP BY search_phrase ORDER BY hits DESC, search_phrase LIMIT 10;
-- Q7
SELECT regexp_extract(referer, '^https://([^/]+)/', 1) AS site, COUNT(*) AS hits, AVG(length(referer)) FROM requests
WHERE referer IS NOT NULL AND country <> 'DE' GROUP BY site ORDER BY hits DESC, site LIMIT 10;
-- Q8
SELECT date_trunc('hour', moment) AS hour_start, COUNT(*), SUM(CASE WHEN status >= 500 THEN 1 ELSE 0 END) FROM requests
WHERE browser <> 'Firefox' GROUP BY hour_start ORDER BY hour_start;
-- Q9
SELECT * FROM requests WHERE url LIKE '%garden%' ORDER BY latency_ms DESC, request_id LIMIT 10;
-- Q10
SELECT split_part(path, '/', 2) AS section, COUNT(*) AS hits FROM requests WHERE country <> 'DE' GROUP BY section ORDER BY hits DESC, section;
-- Q11
SELECT device, COUNT(*) FROM requests WHERE lower(user_agent) LIKE '%android%' AND browser = 'Firefox' GROUP BY device ORDER BY device;
-- Q12
SELECT ip, user_agent, COUNT(*) AS hits FROM requests WHERE day >= '2026-03-04' GROUP BY ip, user_agent ORDER BY hits DESC, ip, user_agent LIMIT 10;
-- Q13
SELECT pages, COUNT(*) FROM (SELECT session_id, COUNT(*) AS pages FROM requests WHERE path LIKE '/sport/%' GROUP BY session_id) AS sessions
GROUP BY pages ORDER BY pages;
-- Q14
SELECT path, COUNT(*) AS entries
FROM (SELECT path, row_number() OVER (PARTITION BY session_id ORDER BY request_id) AS step FROM requests WHERE country = 'DE') AS steps
WHERE step = 1 GROUP BY path ORDER BY entries DESC, path LIMIT 10;
-- Q15
SELECT earlier, COUNT(*) AS moves
FROM (SELECT host, lag(host) OVER (PARTITION BY visitor_id ORDER BY request_id) AS earlier FROM requests WHERE browser = 'Firefox') AS steps
WHERE earlier <> host GROUP BY earlier ORDER BY moves DESC, earlier LIMIT 10;
-- Q16
SELECT upper(substr(title, 1, 3)) AS start, replace(language, '-', '_') AS locale, COUNT(*) FROM requests WHERE country <> 'DE'
GROUP BY start, locale ORDER BY start, locale;
-- Q17
SELECT request_id, url, status FROM requests WHERE day = '2026-03-04' AND status = 503 ORDER BY moment, request_id LIMIT 20;
-- Q18
SELECT a.host, COUNT(*) AS followed FROM requests a JOIN (SELECT DISTINCT url FROM requests WHERE day = '2026-03-04') b ON a.referer = b.url
GROUP BY a.host ORDER BY followed DESC, a.host LIMIT 10;
-- Q19
SELECT hour(moment) AS hour_of_day, dayofmonth(day) AS day_of_month, median(latency_ms), MAX(title) FROM requests WHERE country = 'DE'
GROUP BY hour_of_day, day_of_month ORDER BY hour_of_day, day_of_month;
-- Q20
SELECT request_id, title FROM requests WHERE country <> 'DE' ORDER BY moment DESC, request_id DESC LIMIT 10;
