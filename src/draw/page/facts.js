// What the picture says about elements and instructions. Nothing here touches the page.

const picture = JSON.parse(document.getElementById("picture").textContent);
const { tiles, assignments, sequences } = picture;

// A step or a warp of -1 stands for all of them.
const chosen = { sequence: 0, step: -1, warp: -1 };

const counted = (count, noun) => `${count} ${noun}${count === 1 ? "" : "s"}`;
const stepCount = (sequence) => sequence.loops.reduce((product, loop) => product * loop.extent, 1);
const warpsOf = (assignment, thread) =>
  assignment.role === "reads" ? [0, 1, 2, 3].map((warp) => 4 * thread + warp) : [thread >> 5];

function elementAtOffset(tile, offset) {
  tile.byOffset ??= new Map(tile.offsets.map((own, element) => [own, element]).reverse());
  return tile.byOffset.get(offset) ?? -1;
}

// Every thread and value that has the element, lowest thread first.
function ownersOf(assignment, element) {
  const { elements, threads } = assignment;
  const owners = [];
  for (let slot = elements.indexOf(element); slot >= 0; slot = elements.indexOf(element, slot + 1)) {
    owners.push({ thread: slot % threads, value: Math.floor(slot / threads) });
  }
  return owners.sort((a, b) => a.thread - b.thread || a.value - b.value);
}

function loopIndices(sequence, step) {
  return sequence.loops.map(({ extent }) => {
    const index = step % extent;
    step = Math.floor(step / extent);
    return index;
  });
}

// For each tile, a mask of the elements in the chosen step and warp. With neither chosen there is none.
function activeElements() {
  const masks = [];
  const sequence = sequences[chosen.sequence];
  if (!sequence || (chosen.step < 0 && chosen.warp < 0)) return masks;
  const indices = loopIndices(sequence, chosen.step);
  for (const { assignment: number, width, strides } of sequence.shares) {
    const assignment = assignments[number];
    const { elements, threads, tile } = assignment;
    const mask = (masks[tile] = new Uint8Array(tiles[tile].rows * tiles[tile].cols));
    const first = chosen.step < 0 ? 0 : width * strides.reduce((sum, stride, loop) => sum + stride * indices[loop], 0);
    const last = chosen.step < 0 ? elements.length / threads : first + width;
    for (let thread = 0; thread < threads; ++thread) {
      if (chosen.warp >= 0 && !warpsOf(assignment, thread).includes(chosen.warp)) continue;
      for (let value = first; value < last; ++value) mask[elements[thread + threads * value]] = 1;
    }
  }
  return masks;
}

// The first step of a sequence that takes the element, and a warp that does.
function instructionOf(sequence, tile, element) {
  const share = sequence.shares.find(({ assignment }) => assignments[assignment].tile === tile);
  const [owner] = share ? ownersOf(assignments[share.assignment], element) : [];
  if (!owner) return null;
  const chunk = Math.floor(owner.value / share.width);
  const step = sequence.loops.reduceRight((inner, { extent }, loop) => {
    const stride = share.strides[loop];
    return inner * extent + (stride === 0 ? 0 : Math.floor(chunk / stride) % extent);
  }, 0);
  return { step, warp: warpsOf(assignments[share.assignment], owner.thread)[0] };
}

// The access that a sequence's view of banks shows now, with a cell for each wavefront and group of banks.
function banksOf(number) {
  const sequence = sequences[number];
  const own = number === chosen.sequence;
  const step = own && chosen.step >= 0 ? chosen.step : Math.floor(sequence.shown / sequence.warps);
  const warp = own && chosen.warp >= 0 ? chosen.warp : sequence.shown % sequence.warps;
  const { addresses, wavefronts, phaseLanes } = sequence.accesses[warp + sequence.warps * step];
  const span = Math.max(1, sequence.bytes / 4);
  const lanes = [];
  const phases = [];
  addresses.forEach((address, lane) => {
    if (address < 0) return;
    (lanes[(32 * wavefronts[lane] + (Math.floor(address / 4) % 32)) / span] ??= []).push(lane);
    phases[wavefronts[lane]] = Math.floor(lane / phaseLanes);
  });
  const ideal = new Set(phases).size;
  const verdict = ideal === phases.length ? "no conflict" : `where the ideal is ${ideal}`;
  const caption = `Warp ${warp}, instruction #${step}: ${counted(phases.length, "wavefront")}, ${verdict}.`;
  return { warp, addresses, lanes, phases, caption };
}

// In the sentences below, words between asterisks are stressed.

const threadName = (thread) => `*thread ${thread}* (warp ${thread >> 5}, lane ${thread & 31})`;

function placeOf(firstBit, bits) {
  const bank = (bit) => ((Math.floor(bit / 32) % 32) + 32) % 32;
  const banks = bits > 32 ? `banks ${bank(firstBit)} to ${bank(firstBit + bits - 1)}` : `bank ${bank(firstBit)}`;
  return `*address ${Math.floor(firstBit / 8)}*, *${banks}*`;
}

function registerOf(value, bits) {
  const number = Math.floor((value * bits) / 32);
  const low = (value * bits) % 32;
  if (bits > 32) return `*registers ${number} to ${number + bits / 32 - 1}*`;
  return `*register ${number}*` + (bits < 32 ? ` bits ${low} to ${low + bits - 1}` : "");
}

function describeOwners(assignment, element) {
  const owners = ownersOf(assignment, element);
  if (owners.length === 0) return "no thread has it";
  const [{ thread, value }] = owners;
  const others = [...new Set(owners.map((owner) => owner.thread))].slice(1);
  const listed = others.slice(0, 7).join(", ") + (others.length > 7 ? ` and ${others.length - 7} more` : "");
  const also = others.length === 0 ? "" : `; ${assignment.partial ? "further terms in" : "also"} ${listed}`;
  const instruction = `instruction #${Math.floor(value / assignment.run)}`;
  if (assignment.role === "reads") return `read in place by *warpgroup ${thread}* in ${instruction}${also}`;
  if (assignment.role === "addresses") return `addressed by ${threadName(thread)} in ${instruction}${also}`;
  return `held by ${threadName(thread)} as value ${value}, ${registerOf(value, tiles[assignment.tile].bits)}${also}`;
}

// Lines of a plain prefix and a sentence.
function describeElement(number, element) {
  const tile = tiles[number];
  const [row, col] = [element % tile.rows, Math.floor(element / tile.rows)];
  const name = `${tile.name} (${tile.rowAxis} ${row}, ${tile.colAxis} ${col})`;
  const offset = tile.offsets[element];
  const place = offset === undefined ? "" : `offset ${offset}, ${placeOf(offset * tile.bits, tile.bits)}, `;
  const layout = tile.name && tile.layout ? ` in a shared tile laid out as ${tile.layout}` : "";
  const lines = [[name.trim(), `${place}${tile.bits}-bit element${layout}`]];
  for (const assignment of assignments) {
    if (assignment.tile === number) lines.push([assignment.name, describeOwners(assignment, element)]);
  }
  return lines;
}
