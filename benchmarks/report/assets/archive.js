// Unpacks what transcripts.py packed, a chunk at a time and only when it is needed.

const CHUNKS_KEPT = 64;
const chunks = new Map();

function unpack(chunk) {
  const binary = atob(byId(`chunk-${chunk}`).textContent);
  const bytes = new Uint8Array(binary.length);
  for (let place = 0; place < binary.length; place++) bytes[place] = binary.charCodeAt(place);
  return new Response(new Response(bytes).body.pipeThrough(new DecompressionStream("gzip"))).json();
}

async function entryAt([chunk, place]) {
  if (!chunks.has(chunk)) {
    if (chunks.size === CHUNKS_KEPT) chunks.delete(chunks.keys().next().value);
    chunks.set(chunk, unpack(chunk));
  }
  return (await chunks.get(chunk))[place];
}
