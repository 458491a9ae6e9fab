-- Every value follows from the row's number, so the data is the same each time.
CREATE MACRO draw(n, salt) AS (hash(n * 64 + salt) % 1000003) / 1000003;
-- A number below `most`, of which the small ones are far more common.
CREATE MACRO skewed(n, salt, most) AS CAST(floor(pow(most, draw(n, salt))) AS BIGINT) - 1;
CREATE MACRO pick(items, n) AS items[1 + CAST(n % len(items) AS INT)];
CREATE MACRO word(n) AS pick(
  ['garden', 'travel', 'music', 'kitchen', 'sport', 'books', 'tools', 'games', 'winter', 'cheap', 'review', 'family',
   'camera', 'coffee', 'bicycle', 'weather', 'recipe', 'ticket', 'lamp', 'jacket', 'map', 'piano', 'tent'], hash(n));
CREATE MACRO address(page) AS
  'https://' || word(page % 211) || (page % 211) || '.example.com/' || word(page + 1) || '/' || word(page + 2) || '-' || page;

CREATE MACRO requests(first, stop, total) AS TABLE
WITH drawn AS (
  SELECT range AS n, skewed(n, 1, total / 4) AS page, CAST(hash(n // 6) % (total // 15) AS BIGINT) AS visitor,
         skewed(visitor, 2, 3000) AS agent,
         pick(['Chrome', 'Firefox', 'Safari', 'Edge', 'Opera'], skewed(agent, 3, 6)) AS browser,
         pick(['Windows', 'Android', 'iOS', 'macOS', 'Linux'], agent) AS os
  FROM range(first, stop)
)
SELECT n AS request_id,
       TIMESTAMP '2026-03-01' + to_seconds(n * 2678400 // total) AS moment,
       CAST(moment AS DATE) AS day,
       CAST(hash(visitor) >> 1 AS BIGINT) AS visitor_id,
       md5(CAST(n // 6 AS VARCHAR)) AS session_id,
       concat_ws('.', 10 + visitor % 200, hash(visitor) % 256, hash(visitor + 1) % 256, hash(visitor + 2) % 256) AS ip,
       pick(['GET', 'GET', 'GET', 'GET', 'POST', 'HEAD'], hash(n)) AS method,
       word(page % 211) || (page % 211) || '.example.com' AS host,
       '/' || word(page + 1) || '/' || word(page + 2) || '-' || page AS path,
       address(page) || if(draw(n, 4) < 0.3, '?utm_source=' || word(n) || '&id=' || n % 977, '') AS url,
       if(draw(n, 5) < 0.7, address(skewed(n, 6, total / 10)), NULL) AS referer,
       upper(word(page + 2)[1]) || word(page + 2)[2:] || ' and ' || word(page + 3) || ', part ' || page AS title,
       if(draw(n, 7) < 0.15, word(n) || ' ' || word(n + 1) || ' ' || skewed(n, 8, 500), '') AS search_phrase,
       'Mozilla/5.0 (' || os || ' ' || agent % 17 || ') AppleWebKit/537.36 (KHTML, like Gecko) ' || browser || '/'
         || 90 + agent % 40 || '.0.' || agent AS user_agent,
       browser,
       os,
       pick(['desktop', 'phone', 'tablet'], agent) AS device,
       pick(['US', 'DE', 'FR', 'JP', 'BR', 'IN', 'GB', 'ES', 'PL', 'SE'], skewed(visitor, 9, 11)) AS country,
       'City of ' || word(visitor % 900) || ' ' || visitor % 900 AS city,
       pick(['en-US', 'de-DE', 'fr-FR', 'ja-JP', 'pt-BR'], visitor) AS language,
       pick(['text/html', 'application/json', 'image/webp', 'text/css'], page) AS content_type,
       pick(['HIT', 'MISS', 'EXPIRED'], skewed(n, 10, 4)) AS cache_state,
       'edge-' || hash(n + 3) % 48 AS server,
       if(draw(n, 11) < 0.1, 'spring-' || word(n + 4), NULL) AS campaign,
       '{"plan":"' || pick(['free', 'team', 'pro'], visitor) || '","test":' || visitor % 12 || '}' AS properties,
       CAST(CASE WHEN draw(n, 12) < 0.9 THEN 200 ELSE pick([301, 304, 404, 500, 503], hash(n + 5)) END AS SMALLINT) AS status,
       skewed(n, 13, 2000000) AS bytes_sent,
       CAST(skewed(n, 14, 5000) AS INT) AS latency_ms,
       draw(n, 15) AS score,
       draw(n, 16) < 0.05 AS is_bot
FROM drawn;
