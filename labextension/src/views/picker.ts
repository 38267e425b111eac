import { caretDownEmptyIcon } from '@jupyterlab/ui-components';
import { Widget } from '@lumino/widgets';

import { fullLabel, menu } from '../choices';
import { DeviceModel } from '../model';
import { activity, PARKED } from '../wording';
import { button, element, fill, setText } from './dom';
import { chipIcon, frozenIcon, glyph, parkedIcon } from './icons';

const OPENING_KEYS = ['Enter', ' ', 'ArrowDown', 'ArrowUp'];

/** The toolbar's list of devices. */
export class Picker extends Widget {
  private readonly _select = element('select', '');
  private readonly _frozen = element('span', 'devwidget-frozen', glyph(frozenIcon), 'frozen');
  private readonly _parked = element('span', 'devwidget-parked', glyph(parkedIcon), 'parked');
  private readonly _hint = element('span', 'devwidget-hint', 'Enter to switch');
  private readonly _return = button('', () => this._returnToLast(), 'devwidget-link');
  private _keyIsDown = false;
  private _mayBeOpen = false;
  /** Keys move a closed list one entry at a time, and each step must not be a switch. */
  private _tentative: string | null = null;

  constructor(private readonly _model: DeviceModel) {
    super();
    this.addClass('devwidget-picker');
    const select = this._select;
    select.setAttribute('aria-label', 'Device');
    this._hint.setAttribute('role', 'status');
    this._frozen.title = 'A framework has started, so changes to its device settings are ignored';
    this._parked.title = PARKED;
    const field = element('span', 'devwidget-field', glyph(chipIcon), select, glyph(caretDownEmptyIcon));
    fill(this.node, field, this._frozen, this._parked, this._hint, this._return);

    select.addEventListener('pointerdown', () => this._prepareList());
    select.addEventListener('keydown', event => this._onKey(event));
    select.addEventListener('change', () => this._onChange());
    select.addEventListener('blur', () => this._abandon());
    _model.changed.connect(this._draw, this);
    this._draw();
  }

  private _prepareList(): void {
    const { link } = this._model;
    this._mayBeOpen = true;
    this._draw();
    if (link.state) {
      link.send({ action: 'refresh' });
    } else {
      link.load();
    }
  }

  private _onKey(event: KeyboardEvent): void {
    if (this._tentative && event.key === 'Enter') {
      event.preventDefault();
      this._commit();
    } else if (event.key === 'Escape') {
      this._abandon();
    } else if (event.key !== 'Enter') {
      this._keyIsDown = true;
      setTimeout(() => (this._keyIsDown = false));
    }
    if (OPENING_KEYS.includes(event.key) && !this._tentative && !event.defaultPrevented) {
      this._prepareList();
    }
  }

  private _onChange(): void {
    if (this._keyIsDown) {
      this._tentative = this._select.value;
      this._draw();
    } else {
      this._commit();
    }
  }

  private _commit(): void {
    this._tentative = null;
    this._mayBeOpen = false;
    this._hint.hidden = true;
    this._model.link.choose(this._select.value);
  }

  private _abandon(): void {
    this._tentative = null;
    this._mayBeOpen = false;
    this._draw();
  }

  private _returnToLast(): void {
    const { offer, link } = this._model;
    if (offer) {
      this._select.focus(); // the button is about to go
      link.choose(offer);
    }
  }

  private _draw(): void {
    const { link, offer } = this._model;
    const { choices, shown } = menu(this._model);
    const select = this._select;
    select.length = choices.length;
    choices.forEach((choice, index) => {
      const option = select.options[index]!;
      option.value = choice.spec;
      option.disabled = Boolean(choice.disabled);
      // The toolbar has room for a name only; the open list has room for more.
      setText(option, choice.spec === shown && !this._mayBeOpen ? choice.name : fullLabel(choice));
    });
    if (this._tentative === shown || !choices.some(one => one.spec === this._tentative)) {
      this._tentative = null;
    }
    select.value = this._tentative ?? shown;
    select.disabled = link.kernelKind !== 'python';
    const isParked = link.state?.status.parked;
    select.title =
      activity(link) ?? (isParked ? PARKED : 'Move this notebook to another device, with its variables');

    this._hint.hidden = !this._tentative;
    this._frozen.hidden = !link.state?.status.frozen || Boolean(this._tentative);
    this._parked.hidden = !isParked || Boolean(this._tentative);
    this._return.hidden = !offer || Boolean(this._tentative);
    setText(this._return, `Return to ${offer ?? ''}`);
    this._return.title = `This notebook was last on ${offer ?? ''}`;
    this.setHidden(link.kernelKind === 'other');
  }
}
