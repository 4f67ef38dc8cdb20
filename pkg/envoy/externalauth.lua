-- Asks a service whether a request may pass. The route's filter context says which, and is only ever data.

local timeout_ms = 60000
local of_the_body = {["content-length"] = true, ["transfer-encoding"] = true, expect = true, upgrade = true, connection = true}

local function variables_of(request)
  local uri, authority = request:get(":path"), request:get(":authority")
  return {
    scheme = request:get("x-forwarded-proto"),
    host = authority:gsub(":%d*$", ""):lower(),
    http_host = authority,
    request_uri = uri,
    escaped_request_uri = uri:gsub("[^%w._~-]", function(c) return ("%%%02X"):format(c:byte()) end),
  }
end

local function expand(template, variables)
  return (template:gsub("%$([%l_]+)", variables))
end

local function values_of(header)
  return type(header) == "table" and header or {header}
end

-- Some backends read an underscore in a header's name as a hyphen.
local function canonical(name)
  return (name:lower():gsub("_", "-"))
end

local function ask(handle, settings, request, variables)
  local question = {}
  for name, value in pairs(request) do
    if name:sub(1, 1) ~= ":" and not of_the_body[name] then
      question[name] = question[name] or {}
      table.insert(question[name], value)
    end
  end
  question[":method"], question[":authority"] = settings:get("method"), settings:get("host")
  question[":path"] = expand(settings:get("path"), variables)
  question["x-original-url"] = variables.scheme .. "://" .. variables.http_host .. variables.request_uri
  question["x-original-method"] = request:get(":method")
  question["x-auth-request-redirect"] = variables.request_uri
  -- Services base decisions on these too, so the client must not choose them.
  question["x-forwarded-host"], question["x-forwarded-method"] = variables.http_host, request:get(":method")
  question["x-forwarded-uri"], question["x-original-uri"] = variables.request_uri, variables.request_uri
  question["x-real-ip"] = handle:streamInfo():downstreamRemoteAddress():match("^%[?(.-)%]?:%d+$")
  return handle:httpCall(settings:get("cluster"), question, "", {timeout_ms = timeout_ms, return_duplicate_headers = true, send_xff = false})
end

local function copy_headers(names, answer, request)
  local trusted, forged = {}, {}
  for _, name in ipairs(names) do trusted[canonical(name)] = true end
  for name in pairs(request) do
    if trusted[canonical(name)] then table.insert(forged, name) end
  end
  for _, name in ipairs(forged) do request:remove(name) end
  for _, name in ipairs(names) do
    for _, value in ipairs(values_of(answer[name:lower()])) do request:add(name, value) end
  end
end

-- Returns the headers of a refusal, or nothing.
local function judge(handle)
  local variables = variables_of(handle:headers())
  local answer = ask(handle, handle:filterContext(), handle:headers(), variables)
  -- What a handle has given out does not outlast a call.
  local settings, request = handle:filterContext(), handle:headers()
  local status = values_of(answer[":status"])[1]
  if status:sub(1, 1) == "2" then
    return copy_headers(settings:get("headers") or {}, answer, request)
  elseif status == "401" and settings:get("sign_in") ~= "" then
    return {[":status"] = "302", location = expand(settings:get("sign_in"), variables), ["set-cookie"] = answer["set-cookie"]}
  elseif status == "401" or status == "403" then
    return {[":status"] = status, ["www-authenticate"] = answer["www-authenticate"]}
  end
  return {[":status"] = "500"}
end

function envoy_on_request(handle)
  -- Envoy lets a request pass if its script fails.
  local finished, refusal = pcall(judge, handle)
  if not finished then
    handle:logErr(tostring(refusal))
    refusal = {[":status"] = "500"}
  end
  if refusal then handle:respond(refusal, "") end
end
