// The daemon's HTTP API. Paths are relative, so that the page also works under a proxy's prefix.

const dialog = document.getElementById("login");
const field = document.getElementById("token");
const storedToken = () => sessionStorage.getItem("token");
let asking = null;

// Calls that are refused together share one question.
function askForToken() {
  asking ??= new Promise((resolve, reject) => {
    document.getElementById("login-fault").textContent = storedToken() ? "That token is wrong." : "";
    field.value = dialog.returnValue = "";
    dialog.onclose = () => {
      asking = null;
      if (!dialog.returnValue) return reject(new Error("This server needs a token."));
      sessionStorage.setItem("token", field.value);
      resolve();
    };
    dialog.showModal();
  });
  return asking;
}

// A header holds bytes, and the daemon compares those of UTF-8.
const bearer = (token) => `Bearer ${String.fromCharCode(...new TextEncoder().encode(token))}`;

// XMLHttpRequest, since fetch does not tell how far an upload has got.
function send(method, path, token, { body, signal, onProgress, type = "json" }) {
  return new Promise((resolve, reject) => {
    const request = new XMLHttpRequest();
    const abort = () => request.abort();
    signal?.throwIfAborted();
    signal?.addEventListener("abort", abort);
    request.open(method, path);
    request.responseType = type;
    if (token) request.setRequestHeader("Authorization", bearer(token));
    if (onProgress) (body ? request.upload : request).onprogress = onProgress;
    request.onload = () => resolve(request);
    request.onabort = () => reject(signal?.reason ?? new Error("The request was stopped."));
    request.onerror = () => reject(Object.assign(new Error("The server does not answer."), { unreachable: true }));
    request.onloadend = () => signal?.removeEventListener("abort", abort);
    request.send(body);
  });
}

async function call(method, path, options = {}) {
  for (;;) {
    const token = storedToken();
    const request = await send(method, path, token, options);
    if (request.status < 400) return request;
    if (request.status !== 401) {
      const { title, detail } = request.response ?? {};
      throw new Error(detail ? `${title}: ${detail}` : `The server answered ${request.status}.`);
    }
    if (token === storedToken()) await askForToken();
  }
}

export const get = async (path, signal) => (await call("GET", path, { signal })).response;

export const remove = (id) => call("DELETE", `jobs/${id}`);

// `files` maps each path in the upload to its File.
export async function submit(files, query, signal, onProgress) {
  const body = new FormData();
  for (const [path, file] of files) body.append("file", file, path);
  return (await call("POST", `jobs?${query}`, { body, signal, onProgress })).response;
}

// A link streams to disk but cannot carry a token. With one, the file comes through a Blob.
export const linksWork = () => !storedToken();

export async function download(link, onProgress) {
  const request = await call("GET", link.href, { type: "blob", onProgress });
  const named = /filename="([^"]+)"/.exec(request.getResponseHeader("Content-Disposition"));
  const save = document.createElement("a");
  save.href = URL.createObjectURL(request.response);
  save.download = named?.[1] ?? link.download;
  save.click();
  URL.revokeObjectURL(save.href);
}
